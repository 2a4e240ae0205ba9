"""A file's target column: which task it sets, and its cells as labels or as numbers."""

import unicodedata
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.csv_reader import MISSING_MARKS, CsvFile, TextColumn, as_number
from hotloop.data.frames import listed
from hotloop.errors import InputError

_MOST_NUMBERED_CLASSES = 20
_MOST_RARE_WORDS = 100  # beyond this many, words that hardly repeat are names and not classes


def infer_task(file: CsvFile, column: TextColumn) -> str:
    """Words, two numbers, or up to 20 whole numbers that repeat are classes. Other numbers are quantities."""
    numbers = [as_number(value) for value in column.values]
    distinct, rows = {number for number in numbers if number is not None}, len(column.codes)
    words = [value for value, number in zip(column.values, numbers, strict=True) if number is None]
    if len(words) > len(distinct) or np.array([number is None for number in numbers])[column.codes].mean() > 0.5:
        if len(words) > max(_MOST_RARE_WORDS, rows / 2):
            raise InputError(
                f"{file.path}: the target {column.name!r} has {len(words):,} different words in {rows:,} rows, such as "
                f"{listed(words[:3])}. Check --target, or pass --task classification if they are classes."
            )
        return "classification"
    if marks := [word for word in words if word.lower() in MISSING_MARKS]:
        raise file.bad_cell(column.first_row(marks[0]), column.name, marks[0], "a target")
    few = len(distinct) <= min(_MOST_NUMBERED_CLASSES, rows / 2) and all(number.is_integer() for number in distinct)
    return "classification" if few or len(distinct) <= 2 else "regression"


def target_numbers(file: CsvFile, column: TextColumn) -> NDArray[np.float64]:
    numbers = [as_number(value) for value in column.values]
    if None in numbers:
        cell = column.values[numbers.index(None)]
        raise file.bad_cell(column.first_row(cell), column.name, cell, "a number")
    return np.array(numbers)[column.codes]


def target_labels(file: CsvFile, column: TextColumn) -> NDArray[Any]:
    """The distinct cells as labels: integers or floats if all print again just as they were written, and else text."""
    if "" in column.values:
        raise file.bad_cell(column.first_row(""), column.name, "", "a label")
    _warn_of_lookalikes(file, column)
    numbers = [as_number(value) for value in column.values]
    if all(number is not None and number.is_integer() and abs(number) < 2**53 for number in numbers):
        for labels in (np.array(numbers, np.int64), np.array(numbers, np.float64)):
            if list(map(str, labels.tolist())) == column.values:
                return labels
    return np.array(column.values, object)


def _warn_of_lookalikes(file: CsvFile, column: TextColumn) -> None:
    seen: dict[str | float, str] = {}
    for value in column.values:
        number = as_number(value)
        plain = unicodedata.normalize("NFKC", value).casefold().rstrip(".") if number is None else number
        if seen.setdefault(plain, value) != value:
            warnings.warn(
                f"{file.path}: the labels {seen[plain]!r} and {value!r} (first in row {column.first_row(value) + 1:,}) "
                "are written differently, so they are two classes.",
                stacklevel=1,
            )
            return


def known_labels(file: CsvFile, column: TextColumn, classes: NDArray[Any]) -> NDArray[Any]:
    """Each row's class among a model's: the one that is written the same or, failing that, is the same number."""
    texts = [str(label) for label in classes.tolist()]
    by_text = {text: index for index, text in enumerate(texts)}
    by_number = {number: index for index, number in enumerate(map(as_number, texts)) if number is not None}
    indices = []
    for value in column.values:
        number = as_number(value)
        index = by_text.get(value, None if number is None else by_number.get(number))
        if index is None:
            raise file.bad_cell(column.first_row(value), column.name, value, f"one of the classes {listed(texts)}")
        indices.append(index)
    return classes[indices][column.codes]
