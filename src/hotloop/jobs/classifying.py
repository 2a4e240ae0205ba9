"""A text classifier and table files: the work of `train-classifier`, and its part of `predict` and `evaluate`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hotloop.data.splits import split_rows
from hotloop.errors import InputError
from hotloop.jobs.labelled_texts import LabelledTexts, read_labelled
from hotloop.jobs.text_columns import Say, kept_beside, text_column_pieces
from hotloop.loading import load_with, names_a_file
from hotloop.messages import listed
from hotloop.scoring.classes import Classes
from hotloop.storage.atomic import require_own_files
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.writer import write_predictions
from hotloop.text.classification.fitted import Columns
from hotloop.text.classification.model import KIND, ClassifierModel

_TEST_SHARE = 0.2


def train(
    data: Path,
    out: Path,
    *,
    text: str,
    target: str,
    warm_start: Path | None,
    test: Path | None,
    validation: Path | None,
    report: Path | None,
    options: CsvOptions,
    settings: Mapping[str, Any],
    run: Mapping[str, Any],
    say: Say,
) -> dict[str, Any]:
    """Trains a classifier with these settings, saves it, and returns a summary. All files are read before it starts.

    `run` holds the options of its `fit`.
    """
    began = time.perf_counter()
    outputs_by_option = {"--out": out, "--report": report, "--checkpoint": run["checkpoint"]}
    require_own_files(outputs_by_option, data, warm_start, test, validation)
    if validation and settings["validation_fraction"] is not None:
        raise InputError("Give either --validation or --validation-fraction.")
    classifier = _first(warm_start, settings)
    known = classifier.fitted_.classes if warm_start else None
    whole = read_labelled(data, Columns(text, target), options, say, known)
    classes = known or Classes.learn(whole.labels)
    say(f"classification of {listed([whole.columns.target])} into {listed(classes.labels.tolist())}")
    held_out = read_labelled(validation, whole.columns, options, say, classes) if validation else None
    if test:
        training, tested = whole, read_labelled(test, whole.columns, options, say, classes)
    else:
        parts = split_rows(len(whole.labels), _TEST_SHARE, settings["random_state"], classes.encode(whole.labels))
        training, tested = map(whole.take, parts)
    caveat = _copies_in_words(training, tested)
    if caveat:
        say(caveat)

    validated = (held_out.texts, held_out.labels) if held_out else None
    classifier.fit(training.texts, training.labels, validation=validated, **run)
    fitted = classifier.fitted_ = replace(classifier.fitted_, columns=whole.columns)
    classifier.warm_start = False
    classifier.save(out)
    summary = classifier.summary_
    say(f"trained for {summary['training_seconds']:,.1f} s, and saved epoch {summary['kept_epoch']} as {out}")
    outputs = list(fitted.outputs([tested.texts.tolist()]))
    if report:
        from hotloop.jobs.classifier_report import write_report  # matplotlib is slow to import

        write_report(report, classifier, training, tested, outputs, caveat)
        say(f"wrote {report}")
    return {
        "rows": len(whole.labels),
        "classes": classes.labels.tolist(),
        **summary,
        "device": fitted.trainer.device,
        "precision": fitted.trainer.precision,
        "epochs": len(summary["loss"]),
        "test_rows": len(tested.labels),
        "test": fitted.classes.metrics(outputs, tested.labels) if outputs else {},
        "whole_seconds": time.perf_counter() - began,
    }


def _first(warm_start: Path | None, settings: Mapping[str, Any]) -> ClassifierModel:
    """The classifier to fit. One from a file keeps its `max_length`, unless another is set."""
    pretrained = settings["pretrained"]
    if (pretrained is None) == (warm_start is None) or (pretrained and names_a_file(pretrained)):
        raise InputError("Give a name or a folder as --pretrained, or else a model file as --warm-start.")
    if warm_start is None:
        return ClassifierModel(**settings, verbose=True)
    placement = {name: settings[name] for name in ("device", "precision", "deterministic")}
    earlier = load_classifier(warm_start, **placement)
    kept = {"pretrained": earlier.pretrained, "max_length": settings["max_length"] or earlier.max_length}
    vars(earlier).update({**settings, **kept}, warm_start=True, verbose=True)
    return earlier


def load_classifier(path: Path, **placement: Any) -> ClassifierModel:
    return load_with({KIND: ClassifierModel}, "a classifier from `hotloop train-classifier`", path, **placement)


def predict(
    classifier: ClassifierModel,
    data: Path,
    text: str | None,
    options: CsvOptions,
    out: Path,
    keep: Sequence[str],
    say: Say,
) -> int:
    """Writes a row of `out` for each row of `data`, with its columns `keep`, and returns their number."""
    fitted = classifier.fitted_
    names = [_column(classifier, "text", text)]
    parts = (texts for (texts,) in text_column_pieces(data, names, options, say))
    predicted = map(fitted.classes.columns, fitted.outputs(parts))
    return write_predictions(out, kept_beside(data, names, options, keep).beside(predicted))


def evaluate(
    classifier: ClassifierModel, data: Path, text: str | None, target: str | None, options: CsvOptions, say: Say
) -> dict[str, float]:
    columns = Columns(_column(classifier, "text", text), _column(classifier, "target", target))
    rows = read_labelled(data, columns, options, say, classifier.fitted_.classes)
    return classifier.evaluate(rows.texts, rows.labels)


def _column(classifier: ClassifierModel, role: str, given: str | None) -> str:
    """The name of the "text" or the "target" column: as given, or else as in training."""
    trained = classifier.fitted_.columns
    if given is None and trained is None:
        raise InputError(f"This model was not trained from a file, so pass --{role} with the name of that column.")
    return getattr(trained, role) if given is None else given


def _copies_in_words(training: LabelledTexts, tested: LabelledTexts) -> str:
    """Nothing, unless some test texts were trained on."""
    seen = set(training.texts)
    count = sum(text in seen for text in tested.texts)
    if not count:
        return ""
    return f"The training texts include {count:,} of the {len(tested.texts):,} test texts, which may flatter the score."
