"""`hotloop train-classifier --report`: the sections of the page."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.jobs.labelled_texts import LabelledTexts
from hotloop.scoring.classes import Classes
from hotloop.scoring.report import sections as common
from hotloop.scoring.report.markup import Markup, section, table, write_page
from hotloop.text.classification.model import ClassifierModel

_MOST_MISTAKES, _MOST_PAIRS = 25, 10
_MOST_CHARACTERS = 400  # of a text


def write_report(
    path: Path,
    classifier: ClassifierModel,
    training: LabelledTexts,
    tested: LabelledTexts,
    pieces: list[NDArray[Any]],
    caveat: str,
) -> None:
    """`pieces` has the outputs for the `tested` rows, and `caveat` is what a reader must know of those, if anything."""
    summary, classes, y = classifier.summary_, classifier.fitted_.classes, tested.labels
    course = summary["loss"], summary["validation_loss"], summary["kept_epoch"]
    sections = [common.learning_curves(*course, "log loss with smoothed labels")]
    if pieces:
        outputs = np.concatenate(pieces)
        sections.insert(0, common.class_scores(classes, pieces, common.Truth(y), common.Truth(training.labels)))
        sections.append(common.roc(common.ranking(classes, lambda rows: [outputs[rows]], y)))
        has_room = len(classes.labels) <= common.MOST_CLASSES_SHOWN
        sections.append(common.confusion(classes, pieces, y) if has_room else _confused_pairs(classes, outputs, y))
        sections.append(_mistakes(classes, outputs, tested))
    settings = {"pretrained": classifier.pretrained, "lora": classifier.lora or "none", **summary["settings"]}
    sections.append(section("Settings", "As given or chosen.", table(("Setting", "Value"), settings.items(), "words")))
    rows = (
        f"{training.path.name}: {summary['texts']:,} texts for training, {summary['validation_texts']:,} for "
        f"validation, and {len(y):,} others for the test."
    )
    title = f"Classification of {training.columns.target} from {training.columns.text}"
    write_page(path, title, f"{rows} {caveat}".strip(), sections)


def _confused_pairs(classes: Classes, outputs: NDArray[Any], y: NDArray[Any]) -> Markup:
    """For more classes than a matrix can show."""
    predicted = classes.decode(outputs)
    wrong = predicted != y
    pairs = Counter(zip(y[wrong].tolist(), predicted[wrong].tolist(), strict=True)).most_common(_MOST_PAIRS)
    body = table(("Actual", "Predicted", "Rows"), [(*pair, f"{count:,}") for pair, count in pairs], "words")
    return section("Most confused classes", "The commonest mistakes on the test rows.", body)


def _mistakes(classes: Classes, outputs: NDArray[Any], tested: LabelledTexts) -> Markup:
    predicted = classes.decode(outputs)
    wrong = np.flatnonzero(predicted != tested.labels)
    confidence = classes.probabilities(outputs[wrong]).max(axis=1)
    order = np.argsort(-confidence, kind="stable")[:_MOST_MISTAKES]
    rows = [
        (f"{tested.rows[at]:,}", _shortened(tested.texts[at]), tested.labels[at], predicted[at], f"{chance:.3f}")
        for at, chance in zip(wrong[order], confidence[order], strict=True)
    ]
    note = f"{len(rows)} of the {len(wrong):,} mistakes, by their rows in {tested.path.name}. Some may be wrong labels."
    body = table(("Row", "Text", "Actual", "Predicted", "Probability"), rows, "words")
    return section("Most confident mistakes", note if rows else "There are none.", body if rows else "", wide=True)


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
