"""The sections that the reports of tables and of text have in common."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

from hotloop.scoring.classes import Classes, hit_rates
from hotloop.scoring.pieces import PIECE_OUTPUTS, OutputPieces, Weights, in_pieces
from hotloop.scoring.report import charts
from hotloop.scoring.report.markup import Markup, section, table

MOST_CLASSES_SHOWN = 12
_MOST_BANDS = 14
_ONE_CLASS = "The test rows have one class."
_METRICS = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss (lower is better)",
    "auc": "AUC",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "r2": "R²",
    "rmse": "Root mean squared error",
    "mae": "Mean absolute error",
    "rmsle": "Root mean squared error of log(1 + y)",
    "deviance": "Mean deviance (lower is better)",
    "pinball_loss": "Pinball loss (lower is better)",
}


class Truth(NamedTuple):
    """The targets of some rows, and how much each counts."""

    y: NDArray[Any]
    weights: Weights = None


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
    rows = [(_METRICS[name], number(name, model[name]), number(name, baseline[name])) for name in model]
    return section(
        "Scores on the test rows", f"The baseline always predicts {note}.", table(("", "Model", "Baseline"), rows)
    )


def class_scores(classes: Classes, outputs: OutputPieces, tested: Truth, trained: Truth) -> Markup:
    totals = np.bincount(classes.encode(trained.y), trained.weights, len(classes.labels))
    logits = np.log(np.maximum(totals, 1e-9))
    guess = np.diff(logits) if classes.outputs == 1 else logits
    return scores(
        lambda pieces: classes.metrics(pieces, *tested),
        outputs,
        len(tested.y),
        guess,
        "the training rows' share of each class",
    )


class Ranking(NamedTuple):
    """Yes-or-no questions about rows: the true answers, the model's, and its scores and probabilities for a yes."""

    truth: NDArray[np.bool_]
    chosen: NDArray[np.bool_]
    scores: NDArray[Any]
    probabilities: NDArray[Any]
    weights: NDArray[np.float64]
    note: str

    @property
    def has_both(self) -> bool:
        return bool(self.weights[self.truth].any() and self.weights[~self.truth].any())


def ranking(
    classes: Classes, outputs_of: Callable[[NDArray[np.intp]], OutputPieces], y: NDArray[Any], weights: Weights = None
) -> Ranking:
    """Of a sample of the rows, if all rows by all classes are too many. `outputs_of` takes their numbers."""
    labels = classes.labels.tolist()
    weights = np.ones(len(y)) if weights is None else weights
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))[: max(1, PIECE_OUTPUTS // classes.outputs)]
    outputs = np.concatenate(list(outputs_of(rows)))
    both = classes.encode(y[rows]), classes.encode(classes.decode(outputs))
    probabilities = classes.probabilities(outputs)
    if classes.outputs == 1:
        truth, chosen = (codes == classes.positive for codes in both)
        note = f"Of {labels[classes.positive]} against {labels[1 - classes.positive]}."
        return Ranking(truth, chosen, classes.margins(outputs), probabilities[:, classes.positive], weights[rows], note)
    truth, chosen = ((codes[:, None] == np.arange(len(labels))).ravel() for codes in both)
    return Ranking(
        truth,
        chosen,
        probabilities.ravel(),
        probabilities.ravel(),
        weights[rows].repeat(len(labels)),
        "Of each class against the rest, pooled.",
    )


def roc(ranked: Ranking) -> Markup:
    curve = Markup(charts.roc(ranked.truth, ranked.scores, ranked.weights)) if ranked.has_both else _ONE_CLASS
    return section("ROC curve", ranked.note, curve)


def precision_recall(ranked: Ranking, rule: str) -> Markup:
    """`rule` is a sentence on how the model decides."""
    if not ranked.has_both:
        return section("Precision and recall", ranked.note, _ONE_CLASS)
    rates = hit_rates(ranked.truth, ranked.chosen, ranked.weights)
    curve = charts.precision_recall(ranked.truth, ranked.scores, ranked.weights, (rates["recall"], rates["precision"]))
    average = average_precision_score(ranked.truth, ranked.scores, sample_weight=ranked.weights)
    note = f"{ranked.note} The average precision is {average:.4f}. {rule}"
    return section("Precision and recall", note, Markup(curve))


def calibration(ranked: Ranking) -> Markup:
    """The bands are the narrower the more rows they would hold, so that rare and common probabilities both show."""
    probabilities = ranked.probabilities
    count = int(np.clip(len(probabilities) // 50, 2, _MOST_BANDS))
    order = np.argsort(probabilities, kind="stable")
    places = (np.arange(len(order)) / len(order) + probabilities[order] / max(probabilities.max(), 1e-12)) / 2
    bands = np.unique(np.minimum(places * count, count - 1).astype(np.intp), return_inverse=True)[1]
    weights = ranked.weights[order]
    totals = np.bincount(bands, weights)
    predicted, observed = (np.bincount(bands, weights * x[order]) / totals for x in (probabilities, ranked.truth))
    sizes = totals**2 / np.bincount(bands, weights**2)  # so many rows of equal weight would say as much
    note = f"{ranked.note} A point is a band of rows, and its bar is how far chance alone may put it from the line."
    return section("Calibration", note, Markup(charts.calibration(predicted, observed, sizes)))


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


def number(metric: str, value: float) -> str:
    return (
        "undefined"
        if math.isnan(value)
        else format(value, ",.6g" if metric in ("rmse", "mae", "deviance", "pinball_loss") else "z.4f")
    )


def _shaded(count: int, share: float) -> Markup:
    return Markup(f'<div style="background: rgb(37 99 168 / {share / 2:.2f}); padding: .4rem">{count:,}</div>')
