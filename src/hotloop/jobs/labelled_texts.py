"""A table file's texts with their labels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.jobs.text_columns import Say, read_text_table, texts_of
from hotloop.messages import counted, listed
from hotloop.scoring.classes import Classes
from hotloop.tables.columns.column import Series
from hotloop.tables.commands.predicting import labelled_rows
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.target_column import target_labels
from hotloop.text.classification.fitted import Columns

_MOST_RARE_LABELS = 100  # beyond this many, labels that hardly repeat are names or quantities


@dataclass(frozen=True)
class LabelledTexts:
    """columns: their names in the file. rows: each text's number in it, counted from 1 below any header."""

    path: Path
    columns: Columns
    texts: NDArray[Any]
    labels: NDArray[Any]
    rows: NDArray[np.intp]

    def take(self, chosen: NDArray[Any]) -> Self:
        return replace(self, texts=self.texts[chosen], labels=self.labels[chosen], rows=self.rows[chosen])


def read_labelled(
    path: Path, columns: Columns, options: CsvOptions, say: Say, classes: Classes | None = None
) -> LabelledTexts:
    """The rows that have a label. It must be one of the `classes`, if those are known already."""
    table = read_text_table(path, [columns.text, columns.target], options, say)
    text_at, target_at = table.position(columns.text), table.position(columns.target)
    if text_at == target_at:
        raise InputError(f"--text and --target both name the column {table.names[text_at]!r} of {path}.")
    target = table.select([target_at])
    known = _labels_of(Series(target, 0)) if classes is None else classes.labels
    kept, labels = labelled_rows(table, target, (), known, say)
    texts = np.array(texts_of(kept, table.names[text_at]), object)
    if empty := int((texts == "").sum()):
        if empty == len(texts):
            raise InputError(f"{path} has no text in the column {table.names[text_at]!r}.")
        say(f"{path}: {counted(empty, 'row')} with a label and an empty text")
    names = Columns(table.names[text_at], table.names[target_at])
    return LabelledTexts(path, names, texts, labels, kept.chosen(np.arange(len(table))) + 1)


def _labels_of(series: Series) -> NDArray[Any]:
    labels = target_labels(series)[1]
    if len(labels) > max(_MOST_RARE_LABELS, len(series.table) / 2):
        raise InputError(
            f"{series.table.source}: the target {series.name!r} has {len(labels):,} different labels in "
            f"{len(series.table):,} rows, such as {listed(labels[:3].tolist())}. Check --text and --target."
        )
    return labels
