"""Which cells of a column of categories or labels stand for a missing value."""

import shlex
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from hotloop.messages import listed
from hotloop.tables.columns.column import Series
from hotloop.tables.spelling.marks import MISSING_MARKS, is_marked, matches
from hotloop.tables.spelling.numbers import numeric_marks, parse_numbers
from hotloop.tables.table import Text


def read_categories(series: Series, known: Collection[str] = ()) -> tuple[Text, NDArray[np.bool_]]:
    """A column as text, and which of its distinct cells are missing. A word that training has `known` stays a word."""
    table = series.table
    text = Text.of(series.cells)
    usual = MISSING_MARKS if table.legacy else table.marks - {word.lower() for word in known if word}
    marked = is_marked(text.values, usual, series.missing)
    if len(marks := numeric_marks(series.missing)):
        marked = marked | np.isin(parse_numbers(text.values, table.decimal or table.usual_decimal or "."), marks)
    return text, marked


def keeping_advice(series: Series, text: Text, marked: NDArray[np.bool_]) -> str:
    """A sentence on how to keep a word such as NA, if the file has one that counts as missing unasked."""
    unasked = marked & is_marked(text.values, series.table.marks) & ~is_marked(text.values, (), series.missing)
    words = text.values.filter(unasked & matches(text.values, ".")).to_pylist()
    if not words:
        return ""
    word = min(words, key=lambda word: (word.upper() != "NA", word))
    return f" If {listed([word])} is a value of its own, pass --not-missing {shlex.quote(word)}"
