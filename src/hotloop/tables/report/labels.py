"""The sections of a classifier's report."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.scoring.classes import Classes, hit_rates
from hotloop.scoring.formulas import logit
from hotloop.scoring.pieces import OutputPieces
from hotloop.scoring.report import sections as common
from hotloop.scoring.report.markup import Markup, section, table
from hotloop.scoring.report.sections import Truth
from hotloop.tables.targets import LabelSets

_MOST_LABELS_SHOWN = 30


def class_sections(
    target: Classes,
    outputs: OutputPieces,
    outputs_of: Callable[[NDArray[np.intp]], OutputPieces],
    tested: Truth,
    trained: Truth,
) -> list[Markup]:
    """The scores come first, here and below."""
    rule = "The model predicts the likeliest class."
    if target.threshold is not None:
        rule = f"The model predicts {target.labels[target.positive]} from a probability of {target.threshold:.4g}."
    scores = common.class_scores(target, outputs, tested, trained)
    curves = _curves(common.ranking(target, outputs_of, *tested), rule)
    return [scores, *curves, common.confusion(target, outputs, tested.y)]


def label_set_sections(target: LabelSets, pieces: OutputPieces, tested: Truth, trained: Truth) -> list[Markup]:
    y, weights = tested
    guess = logit((len(trained.y) * np.average(trained.y, 0, trained.weights) + 0.5) / (len(trained.y) + 1))
    baseline = "the training rows' share of each label"
    scores = common.scores(lambda outputs: target.metrics(outputs, y, weights), pieces, len(y), guess, baseline)
    outputs = np.concatenate(list(pieces))
    chosen = target.decode(outputs) > 0
    of_cells = np.broadcast_to(1.0 if weights is None else weights[:, None], y.shape)
    pooled: Any = (x[of_cells > 0] for x in (y, chosen, outputs, target.probabilities(outputs), of_cells))
    curves = _curves(common.Ranking._make([*pooled, "Of all labels, pooled."]), "Each label has its own threshold.")
    rows = []
    for at in np.argsort(-y.sum(axis=0), kind="stable")[:_MOST_LABELS_SHOWN]:
        rates = (common.number(*rate) for rate in hit_rates(y[:, at], chosen[:, at], weights).items())
        rows.append((target.names[at], f"{y[:, at].sum():,}", f"{target.thresholds[at]:.4g}", *rates))
    note = "The most frequent in the test rows first."
    each = section("Labels", note, table(("Label", "Rows", "Threshold", "Precision", "Recall", "F1"), rows))
    return [scores, *curves, each]


def _curves(ranked: common.Ranking, rule: str) -> list[Markup]:
    return [common.roc(ranked), common.precision_recall(ranked, rule), common.calibration(ranked)]
