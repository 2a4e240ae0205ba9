"""Columns of categories. The network gets each row's category as a code, counted from 1, and 0 for any other cell.

A column with over 255 categories takes several codes, each 255 lower than the last, so that every code that matters is
exact in bf16.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.nn.column_embedding import MAX_CODE
from hotloop.tables.columns.column import ID_NAME, Column, Graph, Hints, Reading, Series
from hotloop.tables.columns.ignored import IgnoredColumn
from hotloop.tables.columns.number import read_numbers
from hotloop.tables.spelling.marks import MISSING_MARKS, is_marked, matches
from hotloop.tables.spelling.numbers import numeric_marks, parse_numbers
from hotloop.tables.table import Text, folded, is_categorical, listed, normalized

MAX_CATEGORIES = 1_000  # of one column; rarer ones are pooled
_MOST_MERGED = 20_000  # distinct cells. Merging and matching go cell by cell, which is slow for a column of names
_MOST_LOOSE_MATCHES = 100_000
_TRUTHS: dict[str, str | float] = {"false": 0.0, "true": 1.0}
_WITH_UNIT = r"^[+-]?\d[\d.,]*( \D{1,12}|[^\d\s]{1,3})$|^\D{1,4} \d[\d.,]*$|^(=\"|')\d[\d.,]*\"?$"


@dataclass(frozen=True)
class CategoryColumn(Column):
    """
    categories: most frequent first. "" stands for a missing value.
    pooled: whether training had rarer categories, which the network sees as none of these.
    """

    categories: tuple[str, ...] = ()
    pooled: bool = False

    kind = "category"
    onnx_type = object

    @classmethod
    def recognize(cls, series: Series, whole: Series, hints: Hints) -> Column:
        """It takes any column, so it is asked last."""
        column = cls._of(series, is_given=False)
        if is_categorical(series.cells):
            return column
        if isinstance(column, IgnoredColumn):
            _warn_of_units(series)
        else:
            _warn_of_numbers(series)
        return column

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        return cls._of(series, is_given=True)

    @classmethod
    def _of(cls, series: Series, is_given: bool) -> Column:
        text, marked = read_categories(series)
        key = normalized if is_given or text.categorical else folded
        counts, twins = _merged_counts(text, text.counts(series.table.rows), marked, key)
        absent = int(counts[marked].sum())
        seen = np.flatnonzero((counts > 0) & ~marked)
        reason = None if is_given else _why_useless(series.name, text.values.take(seen), counts[seen], absent)
        if twins and reason in (None, "constant"):
            series.warn(
                f"in column {series.name!r}, categories that differ only in case, such as {listed(twins)}, count as "
                "one. If they are not, give its type as category."
            )
        if reason:
            return IgnoredColumn(series.name, reason)

        # Ties go by spelling, so that the result does not depend on the order of the rows or on the kind of file.
        seen = seen[pc.sort_indices(text.values.take(seen)).to_numpy()]
        kept = seen[np.argsort(-counts[seen], kind="stable")][: MAX_CATEGORIES - bool(absent)]
        categories = text.values.take(kept).to_pylist()
        notes = [f"{len(seen):,} categories"]
        if len(kept) < len(seen):
            notes.append(f"of which the {len(kept):,} most frequent are kept")
        if len(set(map(folded, categories))) < len(categories):
            notes.append("some differing only in case")
        if absent:
            notes.append(f"{absent:,} missing")
            categories.append("")
        return cls(series.name, ", ".join(notes), categories=tuple(categories), pooled=len(kept) < len(seen))

    @property
    def code_sizes(self) -> tuple[int, ...]:
        return tuple(min(MAX_CODE, len(self.categories) - offset) for offset in self._offsets)

    @property
    def _offsets(self) -> range:
        return range(0, len(self.categories), MAX_CODE)

    def read(self, series: Series) -> Reading:
        text, marked = read_categories(series)
        cells = pc.if_else(marked, "", text.values)
        known = pa.array(self.categories, text.values.type)
        codes = pc.index_in(cells, known).fill_null(-1).to_numpy() + 1
        unseen = np.flatnonzero((codes == 0) & (text.counts(series.table.rows) > 0))
        if 0 < len(unseen) <= _MOST_LOOSE_MATCHES:  # "YES" for "yes", 2.0 for 2, or 1 for True
            loose: dict[str | float, int] = {}
            for code, key in enumerate(_loose_keys(known), 1):
                loose.setdefault(key, code)
            codes[unseen] = [loose.get(key, 0) for key in _loose_keys(cells.take(unseen))]
            unseen = unseen[codes[unseen] == 0]
        of_rows = codes[series.table.chosen(text.codes)]
        news = "" if self.pooled else _in_words(cells.take(unseen[:4]).to_pylist())
        return Reading(codes=[of_rows - offset for offset in self._offsets], news=news)

    def to_onnx(self, graph: Graph, cells: str, missing: tuple[str, ...]) -> tuple[list[str], list[str]]:
        """ONNX compares text exactly, so categories and marks for a missing value are listed in their usual cases."""
        known = {category: code for code, category in enumerate(self.categories, 1)}
        marks = sorted({*MISSING_MARKS, "NaN", *missing}) if "" in known else []
        spellings = [*reversed(known.items()), *((mark, known[""]) for mark in marks)]
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        codes = {case(cell): code for cell, code in spellings for case in cases} | known
        lookup = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": 0}
        code = graph.node("LabelEncoder", cells, domain="ai.onnx.ml", **lookup)
        return [], [graph.node("Sub", code, offset) for offset in self._offsets]


def read_categories(series: Series) -> tuple[Text, NDArray[np.bool_]]:
    """A column as text, and which of its distinct cells mean that the value is missing."""
    text = Text.of(series.cells)
    marked = is_marked(text.values, MISSING_MARKS, series.missing)
    if len(marks := numeric_marks(series.missing)):
        decimal = series.table.decimal or series.table.usual_decimal or "."
        marked = marked | np.isin(parse_numbers(text.values, decimal), marks)
    return text, marked


def _merged_counts(
    text: Text, counts: NDArray[np.intp], marked: NDArray[np.bool_], key: Callable[[str], str]
) -> tuple[NDArray[np.intp], list[str]]:
    """Cells with the same `key` count for the commonest of them. Also returns two such that differ in case, if any."""
    twins: list[str] = []
    seen = np.flatnonzero((counts > 0) & ~marked)
    if len(seen) > _MOST_MERGED:
        return counts, twins
    seen = seen[np.argsort(-counts[seen], kind="stable")]
    commonest: dict[str, int] = {}
    for code, cell in zip(seen.tolist(), text.values.take(seen).to_pylist(), strict=True):
        first = commonest.setdefault(key(cell), code)
        if first != code:
            counts[first] += counts[code]
            counts[code] = 0
            usual = text.values[first].as_py()
            if not twins and normalized(cell) != normalized(usual):
                twins = [usual, cell]
    return counts, twins


def _why_useless(name: str, cells: pa.Array, counts: NDArray[np.intp], absent: int) -> str | None:
    if len(cells) + bool(absent) <= 1:
        return "constant" if len(cells) else "empty"
    words = np.mean([len(cell.split()) for cell in cells[:1000].to_pylist()])
    if words >= 5 and len(cells) >= 5 and (counts == 1).mean() >= 0.4:
        return "free text"
    if (len(cells) > 20 and len(cells) > counts.sum() / 2) or (len(cells) >= 8 and counts.max() == 1):
        return "free text" if words >= 3 and not ID_NAME.search(name) else "ids or names"
    return None


def _warn_of_numbers(series: Series) -> None:
    values = read_numbers(series)
    words, example = values.stray_words(series)
    if words <= values.count(series):
        series.warn(
            f"numbers are mixed with words, such as {example}, so that column is read as categories. If it is not, "
            "give its type as number, or name the words as marks for missing values."
        )


def _warn_of_units(series: Series) -> None:
    cells = Text.of(series.cells).values
    measures = cells.filter(matches(cells, _WITH_UNIT))
    if len(measures) > max(1, 0.9 * len(cells)) and not ID_NAME.search(series.name):
        series.warn(
            f"column {series.name!r} is left out, since its numbers have text beside them, as in "
            f"{listed([measures[0].as_py()])}. To use it, keep the numbers alone."
        )


def _loose_keys(values: pa.Array) -> list[str | float]:
    pairs = zip(values.to_pylist(), parse_numbers(values, ".").tolist(), strict=True)
    return [number if abs(number) < 2**53 else _TRUTHS.get(folded(word), folded(word)) for word, number in pairs]


def _in_words(unseen: list[str]) -> str:
    shown = [listed([cell]) for cell in unseen[:3] if cell]
    if "" in unseen:
        shown.insert(0, "a missing value")
    return ", ".join(shown) + (" and others" if len(unseen) > 3 else "")
