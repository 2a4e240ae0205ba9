"""A file's target column in which a cell lists its row's labels, as in `red|large`. An empty cell lists none."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.tables.columns.column import Series
from hotloop.tables.columns.marked import read_categories
from hotloop.tables.table import Table, Text
from hotloop.tables.targets import LabelSets

_MOST_LABELS = 10_000  # each is a column of y


def learn_label_sets(series: Series, separator: str) -> LabelSets:
    if not separator:
        raise InputError("--label-separator needs the mark that stands between labels, such as '|'.")
    _, _, lists = _lists(series, separator)
    names = sorted({name for own in lists for name in own})
    if not 2 <= len(names) <= _MOST_LABELS:
        raise series.error(
            f"the target {series.name!r} has {len(names):,} different labels between the marks {separator!r}, and must "
            f"have 2 to {_MOST_LABELS:,}."
        )
    return LabelSets(tuple(names), (0.5,) * len(names), separator)


def label_set_rows(series: Series, target: LabelSets) -> tuple[Table, NDArray[np.bool_]]:
    """The rows that have a target, and their y."""
    text, absent, lists = _lists(series, target.separator)
    places = {name: at for at, name in enumerate(target.names)}
    of_cells = np.zeros((len(lists), target.outputs), bool)
    for code, own in enumerate(lists):
        if unknown := [name for name in own if name not in places]:
            place = series.place(int((text.codes == code).argmax()))
            raise series.error(f"{listed(unknown[:1])} at {place} is not one of the labels {listed(target.names)}.")
        of_cells[code, [places[name] for name in own]] = True
    table = series.table.take(np.flatnonzero(~absent[text.codes]))
    return table, of_cells[table.chosen(text.codes)]


def _lists(series: Series, separator: str) -> tuple[Text, NDArray[Any], list[list[str]]]:
    """The column, which of its distinct cells are marks for no target, and the labels in each."""
    text, marked = read_categories(series)
    absent = marked & (pc.utf8_length(text.values).to_numpy() > 0)
    unread = marked | (text.counts() == 0)
    cells = ("" if skips else cell for cell, skips in zip(text.values.to_pylist(), unread, strict=True))
    return text, absent, [list(filter(None, map(str.strip, cell.split(separator)))) for cell in cells]
