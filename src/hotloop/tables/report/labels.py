"""The sections of a classifier's report."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from hotloop.scoring.classes import Classes, hit_rates
from hotloop.scoring.pieces import OutputPieces
from hotloop.scoring.report import sections as common
from hotloop.scoring.report.markup import Markup, section, table
from hotloop.tables.targets import LabelSets

_MOST_LABELS_SHOWN = 30


def class_sections(
    target: Classes,
    outputs: OutputPieces,
    outputs_of: Callable[[NDArray[np.intp]], OutputPieces],
    y: NDArray[Any],
    trained_y: NDArray[Any],
) -> list[Markup]:
    """The scores come first, here and below."""
    rule = "The model predicts the likeliest class."
    if target.threshold is not None:
        rule = f"The model predicts {target.labels[target.positive]} from a probability of {target.threshold:.4g}."
    curves = _curves(common.ranking(target, outputs_of, y), rule)
    return [common.class_scores(target, outputs, y, trained_y), *curves, common.confusion(target, outputs, y)]


def label_set_sections(
    target: LabelSets, pieces: OutputPieces, y: NDArray[Any], trained_y: NDArray[Any]
) -> list[Markup]:
    guess = logit((trained_y.sum(axis=0) + 0.5) / (len(trained_y) + 1))
    baseline = "the training rows' share of each label"
    scores = common.scores(lambda outputs: target.metrics(outputs, y), pieces, len(y), guess, baseline)
    outputs = np.concatenate(list(pieces))
    chosen = target.decode(outputs) > 0
    pooled = y.ravel(), chosen.ravel(), outputs.ravel(), target.probabilities(outputs).ravel()
    curves = _curves(common.Ranking(*pooled, "Of all labels, pooled."), "Each label has its own threshold.")
    rows = []
    for at in np.argsort(-y.sum(axis=0), kind="stable")[:_MOST_LABELS_SHOWN]:
        rates = (common.number(*rate) for rate in hit_rates(y[:, at], chosen[:, at]).items())
        rows.append((target.names[at], f"{y[:, at].sum():,}", f"{target.thresholds[at]:.4g}", *rates))
    note = "The most frequent in the test rows first."
    each = section("Labels", note, table(("Label", "Rows", "Threshold", "Precision", "Recall", "F1"), rows))
    return [scores, *curves, each]


def _curves(ranked: common.Ranking, rule: str) -> list[Markup]:
    return [common.roc(ranked), common.precision_recall(ranked, rule), common.calibration(ranked)]
