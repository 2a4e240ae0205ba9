"""What each column of a table is: a number, a category, a date, or something to leave out."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.tables.columns import dates
from hotloop.tables.columns.spelling import matches
from hotloop.tables.columns.values import Values, as_categories, as_numbers, as_seconds, is_dates
from hotloop.tables.table import Table, Text, folded, listed, normalized

KINDS = ("number", "category", "date", "ignored")
MAX_CATEGORIES = 1_000  # of one column; rarer ones are pooled
MAX_ALL_CATEGORIES = 20_000
_STRAY_SHARE = 0.05
_ID_NAME = re.compile(r"(?i:^(.*[\W_])?(id|uuid|guid)$|^id[\W_]|^(index|row|unnamed: 0|column1)$)|[a-z](Id|ID)$")
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datetime|timestamp|dob)([\W_]|$)|^day$|datum|fecha|ed_(at|on)$)|Date")
_WITH_UNIT = r"^[+-]?\d[\d.,]*( \D{1,12}|[^\d\s]{1,3})$|^\D{1,4} \d[\d.,]*$|^(=\"|')\d[\d.,]*\"?$"


@dataclass(frozen=True)
class Column:
    """
    note: what was done with it, in words.
    categories: most frequent first. "" stands for a missing value.
    pooled: whether training had rarer categories, which the network sees as none of these.
    parts, order: of a date, from `dates.PARTS`, and whether 01/02/2024 starts with the "day" or the "month".
    flagged: whether training had missing numbers or dates, so that the network is told where they are.
    percent: whether training had numbers with a percent sign.
    """

    name: str
    kind: str
    note: str = ""
    categories: tuple[str, ...] = ()
    pooled: bool = False
    parts: tuple[str, ...] = ()
    order: str | None = None
    flagged: bool = False
    percent: bool = False


@dataclass(frozen=True)
class Hints:
    """What the user has said: kinds by name or position, marks for missing values, and the order within dates."""

    kinds: Mapping[Any, str] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    order: str | None = None


def infer_columns(table: Table, whole: Table, hints: Hints) -> list[Column]:
    """Judges by the rows of `table`, and warns of stray words in those of `whole`. A matrix is all numbers."""
    given = {}
    for key, kind in hints.kinds.items():
        if not isinstance(key, str) and not 0 <= key < len(table.names):
            raise InputError(f"column_types names column {key}, and X has {len(table.names):,}, counted from 0.")
        given[table.position(key) if isinstance(key, str) else int(key)] = kind
    columns = [
        Column(name, "number")
        if table.is_matrix and given.get(position, "number") == "number"
        else _infer(table, whole, position, given.get(position), hints)
        for position, name in enumerate(table.names)
    ]
    if all(column.kind == "ignored" for column in columns):
        reasons = "; ".join(f"{listed([column.name])}: {column.note}" for column in columns[:5])
        raise InputError(f"{table.source} has no column to learn from ({reasons}). Give a column's type to keep it.")
    if (total := sum(len(column.categories) for column in columns)) > MAX_ALL_CATEGORIES:
        raise InputError(f"{table.source} has {total:,} categories in all, and the limit is {MAX_ALL_CATEGORIES:,}.")
    return columns


def summary(columns: Sequence[Column]) -> list[str]:
    """What was done with each column. Those that were treated alike share a line."""
    groups: dict[tuple[str, str], list[str]] = {}
    for column in sorted(columns, key=lambda column: KINDS.index(column.kind)):
        groups.setdefault((column.kind, column.note), []).append(column.name)
    return [f"  {kind:9}{listed(names, 40)}" + f": {note}" * bool(note) for (kind, note), names in groups.items()]


def _infer(table: Table, whole: Table, position: int, given: str | None, hints: Hints) -> Column:
    name, cells = table.names[position], table.column(position)
    if given == "ignored":
        return Column(name, "ignored", "as asked")
    if given == "category":
        return _categories(table, position, hints.missing, forced=True)
    if given is None and isinstance(cells, Text) and cells.categorical:
        return _categories(table, position, hints.missing, forced=False)
    if given != "date" and (given == "number" or not is_dates(cells)):
        values = as_numbers(table, position, hints.missing, truths=bool(given))
        if given or _mostly_values(values, table):
            warn_of_words(values, whole, position, "number")
            reason = None if given else _useless_numbers(values[table.rows], table, position)
            return Column(name, "ignored", reason) if reason else _numbers(table, position, values, bool(given))
    if given or is_dates(cells) or (isinstance(cells, Text) and dates.look_like_dates(cells.values[:50]).any()):
        seconds, orders = as_seconds(table, position, hints.missing, hints.order)
        if given or _mostly_values(seconds, table):
            warn_of_words(seconds, whole, position, "date")
            return _dates(table, position, seconds, orders, hints.order)
    column = _categories(table, position, hints.missing, forced=False)
    words, example = values.stray_words(table, position)
    if column.kind == "category" and words <= np.count_nonzero(~np.isnan(values[table.rows])):
        warnings.warn(
            f"{table.source}: numbers are mixed with words, such as {example}, so that column is read as categories. "
            "If it is not, give its type as number, or name the words as marks for missing values.",
            stacklevel=1,
        )
    if column.kind == "ignored" and isinstance(cells, Text) and not _ID_NAME.search(name):
        measures = cells.values.filter(matches(cells.values, _WITH_UNIT))
        if len(measures) > max(1, 0.9 * len(cells.values)):
            warnings.warn(
                f"{table.source}: column {name!r} is left out, since its numbers have text beside them, as in "
                f"{listed([measures[0].as_py()])}. To use it, keep the numbers alone.",
                stacklevel=1,
            )
    return column


def _numbers(table: Table, position: int, values: Values, given: bool) -> Column:
    name, start = table.names[position], values[slice(1000) if table.rows is None else table.rows[:1000]]
    if not given and dates.may_be_dates(start, bool(_DATE_NAME.search(name))):
        warnings.warn(
            f"{table.source}: column {name!r} is read as numbers, and may hold dates, such as a spreadsheet's serial "
            "dates or 20240131. Give its type as date or as number to say which.",
            stacklevel=1,
        )
    column = Column(name, "number", percent=bool(_percents(values).any()))
    warn_of_percents(values, table, column)
    return column


def _percents(values: Values) -> NDArray[np.bool_]:
    if values.text is None:
        return np.zeros(1, bool)
    return matches(values.text.values, "%") & ~np.isnan(values.numbers)


def warn_of_percents(values: Values, table: Table, column: Column) -> None:
    """12% is read as 12, and a spreadsheet saves the same cell as 0.12 under another format."""
    signed = _percents(values)
    if column.percent:
        bare = np.abs(values[None] if values.text is None else np.where(signed, np.nan, values.numbers))
        fault = "fractions, and training had percent signs" if (bare > 0).any() and not (bare > 1).any() else ""
    else:
        fault = "percent signs, and training had none" if signed.any() else ""
    if fault:
        warnings.warn(
            f"{table.source}: column {column.name!r} has {fault}. 12% is read as 12, not as 0.12.", stacklevel=1
        )


def _mostly_values(values: Values, table: Table) -> bool:
    """Whether any words in a column are strays: few in all, or a few marks such as "<LOD" among many values."""
    if values.text is None or values.words is None:
        return True
    counts = values.text.counts(table.rows)
    good, words = counts[~np.isnan(values.numbers)], counts[values.words]
    if words.sum() <= max(_STRAY_SHARE * counts.sum(), 1) and words.sum() <= good.sum() / 2:
        return True
    return bool(np.count_nonzero(words) <= 5 and np.count_nonzero(good) > 20)


def warn_of_words(values: Values, table: Table, position: int, kind: str) -> None:
    count, example = values.stray_words(table, position)
    if count > max(1, np.count_nonzero(~np.isnan(values[table.rows])) if count else 0) and not _mostly_values(
        values, table
    ):
        raise InputError(f"{table.source}: {example} is not a {kind}, nor are most other cells of that column.")
    if count:
        others = f", like {count - 1:,} more in that column" * (count > 1)
        warnings.warn(f"{table.source}: {example} is not a {kind} and is read as missing{others}.", stacklevel=1)


def _useless_numbers(numbers: NDArray[Any], table: Table, position: int) -> str | None:
    start = numbers[:1000]
    if not start.min() < start.max():  # settles most columns without a pass over them
        present = numbers[~np.isnan(numbers)]
        if len(present) == 0:
            return "empty"
        if len(present) == len(numbers) and present.min() == present.max():
            return "constant"
    if len(numbers) < 20 or len(table.names) == 1 or not (start == np.floor(start)).all():
        return None
    sample = numbers[:100_000].astype(np.float64)
    distinct, steps = len(np.unique(sample)) / len(sample), np.diff(sample)
    if position == 0 and 0 <= sample[0] <= 10 and steps.min() >= 1 and steps.mean() < 1.6:
        return "row numbers"
    # With no header, a first column of long numbers that hardly repeat is taken for ids.
    suspect = _ID_NAME.search(table.names[position]) if table.named else position == 0 and np.median(sample) >= 1e4
    return "ids" if suspect and distinct > (0.5 if table.named else 0.9) else None


def _dates(table: Table, position: int, seconds: Values, orders: list[str], asked: str | None) -> Column:
    name, order = table.names[position], next(iter(orders), asked)
    if asked and order not in (asked, "hour"):
        raise InputError(f"{table.source}: the dates in column {name!r} do not have the {asked} first.")
    parts = dates.varying_parts(seconds[table.rows])
    if not parts:
        return Column(name, "ignored", "constant")
    if not asked:
        warn_of_open_order(orders, table, name)
    note = f"{order} first: " * (bool(orders) and order != "hour") + ", ".join(parts)
    return Column(name, "date", note, parts=parts, order=order)


def warn_of_open_order(orders: Sequence[str], table: Table, name: str) -> None:
    if len(orders) > 1:
        advice = "Pass --day-first or --month-first." if table.path else "Convert the column to dates to be sure."
        warnings.warn(
            f"{table.source}: the dates in column {name!r} may have the day or the month first, and are read with the "
            f"{orders[0]} first. {advice}",
            stacklevel=1,
        )


def _categories(table: Table, position: int, missing: Collection[str], forced: bool) -> Column:
    name, (text, marked) = table.names[position], as_categories(table, position, missing)
    key = normalized if forced or text.categorical else folded
    counts, twins = _merged_counts(text, text.counts(table.rows), marked, key)
    absent, seen = int(counts[marked].sum()), np.flatnonzero((counts > 0) & ~marked)
    reason = None if forced else _useless_text(name, text, seen, counts[seen], absent)
    if twins and reason in (None, "constant"):
        warnings.warn(
            f"{table.source}: in column {name!r}, categories that differ only in case, such as {listed(twins)}, count "
            "as one. If they are not, give its type as category.",
            stacklevel=1,
        )
    if reason:
        return Column(name, "ignored", reason)
    # Ties go by spelling, so that the result does not depend on the order of the rows or on the kind of file.
    seen = seen[pc.sort_indices(text.values.take(seen)).to_numpy()]
    kept = seen[np.argsort(-counts[seen], kind="stable")[: MAX_CATEGORIES - bool(absent)]]
    categories = (*text.values.take(kept).to_pylist(), *[""] * bool(absent))
    note = f"{len(seen):,} categories" + f", of which the {len(kept):,} most frequent are kept" * (
        len(kept) < len(seen)
    )
    if len({folded(category) for category in categories}) < len(categories):
        note += ", some differing only in case"
    return Column(name, "category", note + f", {absent:,} missing" * bool(absent), categories, len(kept) < len(seen))


def _merged_counts(
    text: Text, counts: NDArray[np.intp], marked: NDArray[np.bool_], key: Callable[[str], str]
) -> tuple[NDArray[np.intp], list[str]]:
    """Cells with the same `key` count for the commonest of them. Also returns two such that differ in case, if any."""
    twins: list[str] = []
    seen = np.flatnonzero((counts > 0) & ~marked)
    if len(seen) > MAX_ALL_CATEGORIES:
        return counts, twins
    seen = seen[np.argsort(-counts[seen], kind="stable")]
    commonest: dict[str, int] = {}
    for code, cell in zip(seen.tolist(), text.values.take(seen).to_pylist(), strict=True):
        if (first := commonest.setdefault(key(cell), code)) != code:
            counts[first], counts[code] = counts[first] + counts[code], 0
            if not twins and normalized(cell) != normalized(usual := text.values[first].as_py()):
                twins = [usual, cell]
    return counts, twins


def _useless_text(name: str, text: Text, seen: NDArray[np.intp], counts: NDArray[np.intp], absent: int) -> str | None:
    if len(seen) + bool(absent) <= 1:
        return "constant" if len(seen) else "empty"
    words = np.mean([len(value.split()) for value in text.values.take(seen[:1000]).to_pylist()])
    if words >= 5 and len(seen) >= 5 and (counts == 1).mean() >= 0.4:
        return "free text"
    if (len(seen) > 20 and len(seen) > counts.sum() / 2) or (len(seen) >= 8 and counts.max() == 1):
        return "free text" if words >= 3 and not _ID_NAME.search(name) else "ids or names"
    return None
