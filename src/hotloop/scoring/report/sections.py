"""The sections that the reports of tables and of text have in common."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.scoring.classes import Classes
from hotloop.scoring.pieces import PIECE_OUTPUTS, OutputPieces, in_pieces
from hotloop.scoring.report import charts
from hotloop.scoring.report.markup import Markup, section, table

MOST_CLASSES_SHOWN = 12
_METRICS = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss (lower is better)",
    "auc": "AUC",
    "r2": "R²",
    "rmse": "Root mean squared error",
    "mae": "Mean absolute error",
}


def learning_curves(losses: Sequence[float], validation_losses: Sequence[float], kept_epoch: int, loss: str) -> Markup:
    curves = Markup(charts.learning_curves(losses, validation_losses, kept_epoch, loss))
    return section("Learning curves", "The training loss is the mean over each epoch, with any dropout on.", curves)


def scores(
    metrics: Callable[[OutputPieces], Mapping[str, float]],
    outputs: OutputPieces,
    count: int,
    guess: NDArray[Any],
    note: str,
) -> Markup:
    """Of the `outputs` for `count` rows, beside a baseline whose output is always `guess`, which `note` describes."""
    guesses = in_pieces(lambda rows: np.broadcast_to(guess, (len(rows), len(guess))), range(count), len(guess))
    model, baseline = metrics(outputs), metrics(guesses)
    rows = [(_METRICS[name], _number(name, model[name]), _number(name, baseline[name])) for name in model]
    return section(
        "Scores on the test rows", f"The baseline always predicts {note}.", table(("", "Model", "Baseline"), rows)
    )


def class_scores(classes: Classes, outputs: OutputPieces, y: NDArray[Any], trained_y: NDArray[Any]) -> Markup:
    logits = np.log(np.bincount(classes.encode(trained_y), minlength=len(classes.labels)))
    guess = np.diff(logits) if classes.outputs == 1 else logits
    return scores(
        lambda pieces: classes.metrics(pieces, y), outputs, len(y), guess, "the training rows' share of each class"
    )


def roc(classes: Classes, outputs_of: Callable[[NDArray[np.intp]], OutputPieces], y: NDArray[Any]) -> Markup:
    """Of a sample of the rows, if all rows by all classes are too many. `outputs_of` takes their numbers."""
    labels = classes.labels.tolist()
    rows = np.random.default_rng(0).permutation(len(y))[: max(1, PIECE_OUTPUTS // classes.outputs)]
    outputs = np.concatenate(list(outputs_of(rows)))
    actual = classes.encode(y[rows])
    if classes.outputs == 1:
        truth = actual == 1
        ranked = outputs[:, 0]
        note = f"Of {labels[1]} against {labels[0]}."
    else:
        ranked = classes.probabilities(outputs).ravel()
        note = "Of each class against the rest, pooled."
        truth = (actual[:, None] == np.arange(len(labels))).ravel()
    curve = Markup(charts.roc(truth, ranked)) if 0 < truth.sum() < len(truth) else "The test rows have one class."
    return section("ROC curve", note, curve)


def confusion(classes: Classes, outputs: OutputPieces, y: NDArray[Any]) -> Markup:
    labels = classes.labels.tolist()
    actual = classes.encode(y)
    predicted = classes.encode(np.concatenate(list(map(classes.decode, outputs))))
    shown = np.sort(np.argsort(-np.bincount(actual, minlength=len(labels)), kind="stable")[:MOST_CLASSES_SHOWN])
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
    matrix = table(("", *names), rows)
    reading = "A row for each actual class, and a column for each predicted one."
    return section("Confusion matrix", reading, matrix)


def _number(metric: str, value: float) -> str:
    return "undefined" if math.isnan(value) else format(value, ",.6g" if metric in ("rmse", "mae") else "z.4f")


def _shaded(count: int, share: float) -> Markup:
    return Markup(f'<div style="background: rgb(37 99 168 / {share / 2:.2f}); padding: .4rem">{count:,}</div>')
