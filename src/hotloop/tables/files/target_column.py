"""A file's target column: which rows have a target, which task it sets, and its cells as labels or as numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.scoring.classes import MAX_CLASSES
from hotloop.tables.columns.column import Series
from hotloop.tables.columns.marked import read_categories
from hotloop.tables.columns.notation import Notation, are_small, read_numbers
from hotloop.tables.columns.number import has_leading_zeros, is_named_as_codes, why_not_quantities
from hotloop.tables.columns.wild import wild_targets
from hotloop.tables.spelling.marks import MISSING_MARKS, NO_NUMBER_MARKS
from hotloop.tables.spelling.numbers import parse_numbers
from hotloop.tables.table import Table, Text, folded, in_seconds, is_dates

_MOST_NUMBERED_CLASSES = 20
_MOST_PADDED_CLASSES = 50  # more values with leading zeros are rather counts of a fixed width
_MOST_RARE_WORDS = 100  # beyond this many, words that hardly repeat are names and not classes


def infer_task(series: Series) -> str:
    """Words, codes, two numbers, or up to 20 whole numbers that repeat are classes. Other numbers are quantities."""
    table = series.table
    name = series.name
    if is_dates(series.cells):
        raise InputError(f"{table.source}: the target {name!r} holds dates, and must hold labels or numbers.")
    _, values = Notation.learn(replace(series, quiet=True))
    numbers = values[None]
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers)
    if values.text is not None and values.words is not None:
        counts = values.text.counts()[values.words]
        if len(counts) > len(distinct) or counts.sum() > len(numbers):
            if len(counts) > max(_MOST_RARE_WORDS, len(table) / 2):
                examples = values.text.values.filter(values.words)[:3].to_pylist()
                raise InputError(
                    f"{table.source}: the target {name!r} has {len(counts):,} different words in {len(table):,} rows, "
                    f"such as {listed(examples)}. Check --target, or pass --task classification if they are classes."
                )
            return "classification"
    repeat = len(distinct) <= len(numbers) / 2
    few = repeat and len(distinct) <= _MOST_NUMBERED_CLASSES and (distinct == np.floor(distinct)).all()
    if few or len(distinct) <= 2:
        return "classification"
    if has_leading_zeros(series, values):
        return _task_of_padded(series, len(distinct), repeat)
    return "classification" if repeat and why_not_quantities(series, values) else "regression"


def _task_of_padded(series: Series, count: int, repeat: bool) -> str:
    """0042 may be a code or a count."""
    if repeat and is_named_as_codes(series):
        return "classification"
    task, other = "regression", "classification"
    if repeat and count <= _MOST_PADDED_CLASSES:
        task, other = other, task
    series.warn(
        f"the target {series.name!r} has {count:,} values with leading zeros, and the task is taken to be {task}. If "
        f"that is wrong, pass --task {other}."
    )
    return task


def warn_of_totals(series: Series) -> None:
    """A spreadsheet's row of totals outweighs all other rows of a regression, and is a class of its own otherwise."""
    table = series.table
    cells = series.cells
    if isinstance(cells, Text):
        numbers = parse_numbers(cells.values, table.decimal or table.usual_decimal or ".")[cells.codes]
    else:
        numbers = in_seconds(cells).astype(np.float64)
    above = numbers[:-1][np.isfinite(numbers[:-1])]
    if len(above) >= 10 and numbers[-1] > 2 * above.max() > 0 and np.isclose(numbers[-1], above.sum(), rtol=1e-3):
        series.warn(f"the last row's {series.name!r} is the sum of the others. If that is a row of totals, remove it.")


def target_notation(series: Series) -> Notation:
    """How a target of numbers is written, for the other files that the model will be scored on."""
    notation, values = Notation.learn(series, is_given=True)
    numbers = np.nan_to_num(values[None].astype(np.float64))
    return replace(notation, is_small=are_small(numbers.min(), numbers.max()))


def target_numbers(series: Series, notation: Notation) -> tuple[Table, NDArray[np.float64]]:
    """The rows that have a target, and their targets."""
    values = read_numbers(series, notation)
    count, example = values.stray_words(series)
    if count:
        raise series.error(
            f"{example} is not a number. Pass it to --missing if it means that there is no target, or pass --task "
            "classification."
        )
    numbers = np.asarray(values[None], np.float64)
    if (wrong := np.abs(numbers) > np.finfo(np.float32).max).any():
        place = series.place(int(wrong.argmax()))
        raise InputError(f"{series.table.source} must hold finite numbers, got {numbers[wrong][0]} at {place}.")
    if wild := wild_targets(numbers):
        series.warn(f"the target at {series.place(wild[0])} {wild[1]} If it stands for none, pass it to --missing.")
    table = _with_targets(series, np.isnan(numbers))
    return table, table.chosen(numbers)


def target_labels(series: Series, classes: NDArray[Any] | None = None) -> tuple[Table, NDArray[Any], NDArray[np.int32]]:
    """The rows that have a target, the classes, and each row's position among them. `classes` are a model's own."""
    text, marked = read_labels(series, classes)
    table = _with_targets(series, marked[text.codes])
    used = np.flatnonzero(text.counts(table.rows))
    if len(used) > MAX_CLASSES:
        raise InputError(
            f"{table.source} has {len(used):,} different labels, and the limit is {MAX_CLASSES:,} classes."
        )
    cells = text.values.take(used)
    lookup = np.zeros(len(text.values), np.int32)  # each distinct cell's class
    if classes is None:
        classes, lookup[used] = np.unique(_as_labels(cells), return_inverse=True)
        _warn_of_odd_labels(replace(series, table=table), text, used)
    else:
        known = pa.array([str(label) for label in classes.tolist()], pa.string())
        found = {key: index for index, key in enumerate(_keys(known))}
        found |= {word: index for index, word in enumerate(known.to_pylist())}
        for code, word, key in zip(used, cells.to_pylist(), _keys(cells), strict=True):
            if word not in found and key not in found:
                raise InputError(
                    f"{table.source}: {listed([word])} at {series.place(int((text.codes == code).argmax()))} "
                    f"is not one of the classes {listed(classes.tolist())}."
                )
            lookup[code] = found[word if word in found else key]
    return table, classes, lookup[table.chosen(text.codes)]


def read_labels(series: Series, classes: NDArray[Any] | None) -> tuple[Text, NDArray[np.bool_]]:
    """The column as text, and which of its distinct cells are no label."""
    if classes is None:
        return read_categories(series)
    as_text_file = replace(series, table=replace(series.table, marks=MISSING_MARKS))  # NA is a class, or else no label
    return read_categories(as_text_file, list(map(str, classes.tolist())))


def _with_targets(series: Series, absent: NDArray[np.bool_]) -> Table:
    table = series.table
    if absent.all():
        raise InputError(f"{table.source} has no rows with a value in the target {series.name!r}.")
    return table.take(np.flatnonzero(~absent)) if absent.any() else table


def _as_labels(cells: pa.Array) -> NDArray[Any]:
    """Integers or floats if all print again just as they were written, and else text."""
    words, numbers = cells.to_pylist(), parse_numbers(cells, ".")
    if (np.abs(numbers) < 2**53).all() and (numbers == np.floor(numbers)).all():
        for labels in (numbers.astype(np.int64), numbers):
            if list(map(str, labels.tolist())) == words:
                return labels
    return np.array(words, object)


def _keys(cells: pa.Array) -> list[str | float]:
    """What two spellings of one label have in common."""
    numbers = np.fmax(parse_numbers(cells, "."), parse_numbers(cells, ",")).tolist()
    return [
        x if abs(x) < 2**53 else folded(word).rstrip(".") for word, x in zip(cells.to_pylist(), numbers, strict=True)
    ]


def _warn_of_odd_labels(series: Series, text: Text, used: NDArray[np.intp]) -> None:
    cells = text.values.take(used)
    words, keys = cells.to_pylist(), _keys(cells)
    strays = [at for at, key in enumerate(keys) if isinstance(key, str)]
    only_marks = len(words) > len(strays) + 1 and all(words[at].lower() in NO_NUMBER_MARKS for at in strays)
    first: dict[str | float, int] = {}
    twins = [(first[key], at) for at, key in enumerate(keys) if first.setdefault(key, at) != at]
    if twins:
        at, fault = twins[0][1], f"is written differently from {listed([words[twins[0][0]]])}"
    elif strays and (only_marks or text.counts()[used[strays]].sum() < 0.05 * len(series.table)):
        at, fault = strays[0], "is a word among numbers"
    else:
        return
    place = series.place(int((text.codes == used[at]).argmax()))
    series.warn(f"{listed([words[at]])} at {place} {fault}, and is a class of its own.")
