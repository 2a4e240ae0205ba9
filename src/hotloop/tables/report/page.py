"""`hotloop train --report`: one HTML page that needs no other file and holds no script."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hotloop.storage.atomic import replacing
from hotloop.tables.predictor import Predictor
from hotloop.tables.report import charts
from hotloop.tables.report.importance import permutation_importance
from hotloop.tables.scoring import PIECE_OUTPUTS, OutputPieces, in_pieces
from hotloop.tables.targets import Classes, Target

if TYPE_CHECKING:
    from hotloop.tables.commands.problem import Problem

_MOST_CLASSES_SHOWN = 12
_MOST_COLUMNS_SHOWN = 30
_METRICS = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss (lower is better)",
    "auc": "AUC",
    "r2": "R²",
    "rmse": "Root mean squared error",
    "mae": "Mean absolute error",
}
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1d232b; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); gap: 1rem 3rem }
section { overflow-x: auto }
h1, td, th { overflow-wrap: break-word }
h1 { margin-bottom: 0 }
h2 { font-size: 1.1rem; margin-bottom: 0 }
p { color: #59616c; margin: .2rem 0 .7rem }
svg { width: 100%; height: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
td, th { padding: .25rem .5rem; border-bottom: 1px solid #e3e6ea; text-align: right; max-width: 14rem }
td:first-child, th:first-child, .words td, .words th { text-align: left }
.bar { height: .8rem; background: #2563a8 }
td:has(.bar) { width: 45% }
</style>
"""


class _Markup(str):
    """HTML that this module made. Any other text is escaped."""


def write_report(path: Path, predictor: Predictor, problem: "Problem", caveat: str) -> None:
    """`caveat` is what a reader must know about the test rows, if anything."""
    fitted = predictor.fitted
    X, y = problem.X_test, problem.y_test
    loss = "log loss" if isinstance(fitted.target, Classes) else "standardized squared error"
    curves = _Markup(charts.learning_curves(fitted.history, loss))
    sections = [
        _section("Learning curves", "The training loss is the mean over each epoch, with any dropout on.", curves)
    ]
    if len(y):
        matrix = fitted.preparation.apply(X, warn=False)
        outputs = predictor.pieces_of(matrix)
        sections.insert(0, _scores(fitted.target, problem, outputs))
        if isinstance(fitted.target, Classes):
            sections += [_roc(predictor, fitted.target, matrix, y), _confusion(fitted.target, outputs, y)]
        else:
            sections += _regression(fitted.target.decode(np.concatenate(list(outputs))), y)
        sections.append(_importance(*permutation_importance(predictor, X, y), loss))
    columns = [(column.name, column.kind, column.note) for column in fitted.preparation.columns]
    sections.append(_section("Columns", "What was done with each.", _table(("Column", "Type", ""), columns, "words")))

    title = f"{problem.task.capitalize()} of {problem.target.name}"
    trained = len(problem.y) + problem.other_rows
    rows = f"{Path(problem.X.source).name}: {trained:,} rows for training, and {len(y):,} others for the test."
    page = (
        _HEAD
        + _tag("title", title)
        + _tag("h1", title)
        + _tag("p", f"{rows} {caveat}".strip())
        + _tag("main", *sections)
    )
    with replacing(path) as draft:
        draft.write_text(page + "\n</html>\n", "utf-8", "replace")


def _scores(target: Target, problem: "Problem", outputs: OutputPieces) -> _Markup:
    y = problem.y_test
    if isinstance(target, Classes):
        logits = np.log(np.bincount(target.encode(problem.y), minlength=len(target.labels)))
        guess = np.diff(logits) if target.outputs == 1 else logits
        note = "the training rows' share of each class"
    else:
        guess = target.encode(problem.y[:, None]).mean(axis=0)
        note = "the training rows' mean"
    guesses = in_pieces(lambda rows: np.broadcast_to(guess, (len(rows), len(guess))), y, len(guess))
    model, baseline = (target.metrics(pieces, target.read(y)) for pieces in (outputs, guesses))
    rows = [(_METRICS[name], _number(name, model[name]), _number(name, baseline[name])) for name in model]
    return _section(
        "Scores on the test rows", f"The baseline always predicts {note}.", _table(("", "Model", "Baseline"), rows)
    )


def _roc(predictor: Predictor, classes: Classes, matrix: NDArray[Any], y: NDArray[Any]) -> _Markup:
    """Of a sample of the rows, if all rows by all classes are too many."""
    labels = classes.labels.tolist()
    rows = np.random.default_rng(0).permutation(len(y))[: max(1, PIECE_OUTPUTS // classes.outputs)]
    outputs = np.concatenate(list(predictor.pieces_of(matrix[rows])))
    actual = classes.encode(y[rows])
    if classes.outputs == 1:
        truth = actual == 1
        scores = outputs[:, 0]
        note = f"Of {labels[1]} against {labels[0]}."
    else:
        scores = classes.probabilities(outputs).ravel()
        note = "Of each class against the rest, pooled."
        truth = (actual[:, None] == np.arange(len(labels))).ravel()
    curve = _Markup(charts.roc(truth, scores)) if 0 < truth.sum() < len(truth) else "The test rows have one class."
    return _section("ROC curve", note, curve)


def _confusion(classes: Classes, outputs: OutputPieces, y: NDArray[Any]) -> _Markup:
    labels = classes.labels.tolist()
    actual = classes.encode(y)
    predicted = classes.encode(np.concatenate(list(map(classes.decode, outputs))))
    shown = np.sort(np.argsort(-np.bincount(actual, minlength=len(labels)), kind="stable")[:_MOST_CLASSES_SHOWN])
    names = [labels[code] for code in shown]
    if len(shown) < len(labels):
        names.append("(all others)")
    place = np.full(len(labels), len(shown))
    place[shown] = range(len(shown))
    counts = np.bincount(place[actual] * len(names) + place[predicted], minlength=len(names) ** 2)
    rows = [
        (name, *(_shaded(count, count / max(row.sum(), 1)) for count in row))
        for name, row in zip(names, counts.reshape(len(names), -1), strict=True)
    ]
    matrix = _table(("", *names), rows)
    reading = "A row for each actual class, and a column for each predicted one."
    return _section("Confusion matrix", reading, matrix)


def _regression(predicted: NDArray[Any], y: NDArray[Any]) -> list[_Markup]:
    scatter, histogram = charts.residuals(predicted, y), charts.error_histogram(y - predicted)
    return [
        _section("Residuals", "A point for each test row, or for a sample of many.", _Markup(scatter)),
        _section("Spread of the residuals", "Of all test rows.", _Markup(histogram)),
    ]


def _importance(rises: dict[str, float], count: int, loss: str) -> _Markup:
    largest = max(*rises.values(), 1e-12)
    rows = [
        (name, f"{rise:.4f}", _Markup(f'<div class="bar" style="width: {max(rise, 0) / largest:.1%}"></div>'))
        for name, rise in list(rises.items())[:_MOST_COLUMNS_SHOWN]
    ]
    note = f"The rise in {loss} on {count:,} test rows when a column is shuffled."
    if len(rows) < len(rises):
        note += f" These are the first {len(rows)} of {len(rises):,} columns."
    return _section("Permutation importance", note, _table(("Column", "Rise", ""), rows))


def _number(metric: str, value: float) -> str:
    return "undefined" if math.isnan(value) else format(value, ",.6g" if metric in ("rmse", "mae") else "z.4f")


def _shaded(count: int, share: float) -> _Markup:
    return _Markup(f'<div style="background: rgb(37 99 168 / {share / 2:.2f}); padding: .4rem">{count:,}</div>')


def _section(title: str, note: str, body: str) -> _Markup:
    return _tag("section", _tag("h2", title), _tag("p", note), body)


def _table(heads: Sequence[Any], rows: Iterable[Sequence[Any]], style: str = "numbers") -> _Markup:
    lines = (_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows)
    return _tag(f'table class="{style}"', _tag("tr", *(_tag("th", head) for head in heads)), *lines)


def _tag(opening: str, *children: Any) -> _Markup:
    inner = "".join(child if isinstance(child, _Markup) else escape(str(child)) for child in children)
    return _Markup(f"<{opening}>{inner}</{opening.split()[0]}>\n")
