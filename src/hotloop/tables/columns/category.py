"""Columns of categories. The network gets each row's category as a code, counted from 1, and 0 for any other cell.

The code of a *large* column is an id, which has an embedding if it is frequent. That of any other becomes one-hot
columns. With over 255 categories, those take several codes, each 255 lower than the last, so that every code that
matters is exact in bf16.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.messages import listed
from hotloop.nn.column_embedding import MAX_CODE
from hotloop.tables.columns.column import ID_NAME, Column, Graph, Hints, Lookup, Reading, Series
from hotloop.tables.columns.ignored import FREE_TEXT, IgnoredColumn
from hotloop.tables.columns.marked import keeping_advice, read_categories
from hotloop.tables.columns.notation import read_numbers
from hotloop.tables.columns.number import is_named_as_codes, why_not_quantities
from hotloop.tables.spelling.codes import FEW_CODES, LEADING_ZEROS, loose_keys, word_key
from hotloop.tables.spelling.marks import MISSING_MARKS, is_marked, matches
from hotloop.tables.table import EXACT_IN_FLOAT, FEW_CELLS, Table, Text, folded, is_categorical, normalized

MAX_CATEGORIES = 1_000  # of one column of one-hot codes; rarer ones are pooled
MAX_LARGE_CATEGORIES = 1 << 22  # the same for a large column. fp32 holds each id exactly
_MOST_SMALL = 32  # categories
_LEAST_ROWS_TO_EMBED = 16  # fewer would only be learned by heart
_MOST_EMBEDDED = 4_095
_EMBEDDING_WIDTH = 16
_MOST_MERGED = 20_000  # distinct cells. Merging and matching go cell by cell, which is slow for a column of names
_MOST_IN_A_DICT = 1 << 18  # categories. It takes about 20 MB, and spares hashing them all for a few rows
_SURPLUS_ZEROS = r"^0\d+$|^\d+[.,]\d*[1-9]0+$"  # unlike those of 2.0, which a gap in its column makes of 2
_WITH_UNIT = r"^[+-]?\d[\d.,]*( \D{1,12}|[^\d\s]{1,3})$|^\D{1,4} \d[\d.,]*$|^(=\"|')\d[\d.,]*\"?$"


@dataclass(frozen=True)
class CategoryColumn(Column):
    """
    categories: most frequent first. "" stands for a missing value.
    pooled: whether training had rarer categories, which the network sees as none of these.
    spellings: the other ways in which training wrote them, or a missing value. An exported model must list them.
    are_codes: whether they resemble numbers and are not, so that 3.10 is not 3.1.
    are_text: whether training had them as text, so that a new 1.10 is not its 1.1.
    embedded: how many of the first categories have an embedding of their own. None if the column is not large.
    expects_new: whether a large column had values that training saw only once, so that new ones are no surprise.
    """

    categories: tuple[str, ...] = ()
    pooled: bool = False
    spellings: tuple[str, ...] = ()
    are_codes: bool = False
    are_text: bool = False
    embedded: int | None = None
    expects_new: bool = False

    kind = "category"
    onnx_type = object

    @classmethod
    def recognize(cls, series: Series, whole: Series, hints: Hints) -> Column:
        """It takes any column, so it is asked last."""
        column = cls._of(series, hints, is_given=False)
        if is_categorical(series.cells):
            return column
        if isinstance(column, CategoryColumn):
            _warn_of_numbers(series, len(column.categories))
        elif example := _number_with_unit(series):
            return replace(column, note=f"numbers with text beside them, as in {listed([example])}")
        return column

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        return cls._of(series, hints, is_given=True)

    @classmethod
    def _of(cls, series: Series, hints: Hints, is_given: bool) -> Column:
        text, marked = read_categories(series)
        key = normalized if is_given or text.categorical else folded if series.table.legacy else word_key
        counts, twins = _merged_counts(text, text.counts(series.table.rows), marked, key)
        absent = int(counts[marked].sum())
        seen = np.flatnonzero((counts > 0) & ~marked)
        reason = None if is_given else _why_useless(series.name, text.values.take(seen), counts[seen], absent)
        if twins and reason in (None, "constant"):
            series.warn(
                f"in column {series.name!r}, categories that differ only in case or a last period, such as "
                f"{listed(twins)}, count as one. If they are not, give its type as category."
            )
        if reason:
            return IgnoredColumn(series.name, reason)

        # Ties go by spelling, so that the result does not depend on the order of the rows or on the kind of file.
        seen = seen[pc.sort_indices(text.values.take(seen)).to_numpy()]
        is_large = len(seen) > _MOST_SMALL and not hints.one_hot
        most = MAX_LARGE_CATEGORIES if is_large else MAX_CATEGORIES
        kept = seen[np.argsort(-counts[seen], kind="stable")][: most - bool(absent)]
        categories = text.values.take(kept).to_pylist()
        notes = ["1 category" if len(seen) == 1 else f"{len(seen):,} categories"]
        if len(kept) < len(seen):
            notes.append(f"of which the {len(kept):,} most frequent are kept")
        if len(set(map(folded, categories[:MAX_CATEGORIES]))) < len(categories[:MAX_CATEGORIES]):
            notes.append("some differing only in case")
        frequent = int((counts[kept] >= _LEAST_ROWS_TO_EMBED).sum()) + bool(absent)
        embedded = min(2 ** frequent.bit_length() - 1, _MOST_EMBEDDED)  # few sizes, so that folds share kernels
        if is_large:
            notes.append("as target means and counts" + (", with embeddings" if embedded else ""))
        if absent:
            notes.append(f"{absent:,} missing")
            categories.insert(0 if is_large else len(categories), "")
        column = cls(series.name, ", ".join(notes), categories=tuple(categories), pooled=len(kept) < len(seen))
        if is_large:
            column = replace(column, embedded=embedded, expects_new=bool(counts[kept[-1]] == 1))
        _warn_of_lost_identity(series, text, marked)
        are_text = isinstance(series.cells, Text) and not series.table.legacy
        return replace(column, are_codes=_are_codes(series, text), are_text=are_text).with_spellings(series)

    @property
    def code_sizes(self) -> tuple[int, ...]:
        return tuple(min(MAX_CODE, len(self.categories) - offset) for offset in self._offsets)

    @property
    def lookups(self) -> tuple[Lookup, ...]:
        return () if self.embedded is None else (Lookup(self.embedded + 1, _EMBEDDING_WIDTH, 1),)

    @property
    def _offsets(self) -> range:
        return range(0, 0 if self.lookups else len(self.categories), MAX_CODE)

    @cached_property
    def _known(self) -> pa.Array:
        return pa.array(self.categories, pa.large_string())

    @cached_property
    def _loose(self) -> dict[bool, dict[Hashable, int]]:
        """The codes by `loose_keys`, for either `wide`, once they are needed."""
        return {}

    def read(self, series: Series) -> Reading:
        text, codes, unseen = self._codes(series)
        of_rows = codes[series.table.chosen(text.codes)]
        news = "" if self.pooled or self.expects_new else _in_words(unseen)
        if self.are_codes and not isinstance(series.cells, Text) and self._has_twins_of(text.values):
            series.warn(f"column {self.name!r} has numbers, which cannot tell all its codes apart. Pass it as text.")
        ids = [of_rows] if self.lookups else []
        return Reading(codes=[of_rows - offset for offset in self._offsets], ids=ids, news=news)

    @cached_property
    def _code_by_category(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories, 1)}

    def with_spellings(self, series: Series) -> Column:
        text = Text.of(series.cells)
        cells = pa.concat_arrays([text.values, text.padded])
        listed_already = pa.concat_arrays([self._known, pa.array(self.spellings, cells.type)])
        cells = cells.filter(pc.invert(pc.is_in(cells, listed_already)))
        if len(cells) == 0:
            return self
        new = cells.filter(self._codes_of(cells, series.missing, series.table.legacy) > 0).to_pylist()
        return replace(self, spellings=tuple(sorted([*self.spellings, *new]))) if new else self

    def to_onnx(self, graph: Graph, cells: str, missing: tuple[str, ...], legacy: bool) -> tuple[list[str], list[str]]:
        """ONNX compares text exactly, so it gets a list of spellings, each with the code that the model gives it."""
        frequent, rare = self.categories[:_MOST_MERGED], self.categories[_MOST_MERGED:]
        usual = [*frequent, *(f"{cell}.0" for cell in frequent if cell.isdecimal())]
        usual += [*sorted(MISSING_MARKS), "NaN", "NaT", *missing]
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        spellings = list(dict.fromkeys([*self.spellings, *(case(cell) for cell in usual for case in cases), *rare]))
        codes = self._codes_of(pa.array(spellings), missing, legacy).tolist()
        lookup = {"keys_strings": spellings, "values_int64s": codes, "default_int64": 0}
        code = graph.node("LabelEncoder", cells, domain="ai.onnx.ml", **lookup)
        return [], [code] if self.lookups else [graph.node("Sub", code, offset) for offset in self._offsets]

    def _codes(self, series: Series) -> tuple[Text, NDArray[np.int32], list[str]]:
        """The column as text, the code of each distinct cell, and a few cells of the chosen rows that have none."""
        text, marked = read_categories(series, self._like_marks)
        cells = pc.if_else(marked, "", text.values) if marked.any() else text.values
        codes = self._exact_codes(cells)
        if codes.all():
            return text, codes, []
        unseen = np.flatnonzero((codes == 0) & (text.counts(series.table.rows) > 0))
        if len(unseen):
            codes[unseen] = self._loose_codes(cells.take(unseen), wide=not series.table.legacy)
        return text, codes, cells.take(unseen[codes[unseen] == 0][:4]).to_pylist()

    def _exact_codes(self, cells: pa.Array) -> NDArray[np.int32]:
        if len(cells) <= FEW_CELLS and len(self.categories) <= _MOST_IN_A_DICT:
            return np.array([self._code_by_category.get(cell, 0) for cell in cells.to_pylist()], np.int32)
        known, codes = self._known, np.arange(len(self.categories) + 1, dtype=np.int32)
        if len(known) > max(_MOST_MERGED, 4 * len(cells)):  # hashing the few and looking up the many is much quicker
            present = pc.indices_nonzero(pc.is_in(known, cells)).to_numpy()
            known, codes = known.take(present), np.r_[codes[:1], codes[1:][present]]
        return codes[pc.index_in(cells, known).fill_null(-1).to_numpy() + 1]

    @cached_property
    def _like_marks(self) -> list[str]:
        """The categories that a file would take for missing values."""
        return self._known.filter(is_marked(self._known, MISSING_MARKS)).to_pylist()

    def _loose_codes(self, cells: pa.Array, wide: bool) -> NDArray[np.intp]:
        """Beyond the most frequent categories, the only other spelling that counts is 7.0 for 7, or the reverse."""
        if wide not in self._loose:
            keys = loose_keys(self._known[:_MOST_MERGED], wide)
            self._loose[wide] = dict(zip(reversed(keys), range(len(keys), 0, -1), strict=True))
        loose = self._loose[wide]
        codes = np.array([loose.get(key, 0) for key in loose_keys(cells, wide)])
        if len(self.categories) > _MOST_MERGED and len(whole := np.flatnonzero(matches(cells, r"^\d+(\.0)?$"))):
            with_zero = pc.replace_substring_regex(cells.take(whole), "^(.+)$", r"\1.0")
            twins = self._exact_codes(pc.replace_substring_regex(with_zero, r"\.0\.0$", ""))
            codes[whole] = np.where(codes[whole] > 0, codes[whole], twins)
        if self.are_codes:  # 7 may be what a program has made of 007, and 07 is another code
            codes[matches(cells, r"^0\d|[.,]\d+0$")] = 0
        elif self.are_text:
            for at in np.flatnonzero((codes > 0) & matches(cells, _SURPLUS_ZEROS)):
                if cells[at].as_py().replace(",", ".") != self.categories[codes[at] - 1].replace(",", "."):
                    codes[at] = 0
        codes[(codes == 0) & is_marked(cells, MISSING_MARKS)] = loose.get("", 0)
        return codes

    def _codes_of(self, cells: pa.Array, missing: tuple[str, ...], legacy: bool) -> NDArray[np.int32]:
        table = Table([Text.join([Text.piece(cells)])], (self.name,), named=True, legacy=legacy)
        text, codes, _ = self._codes(Series(table, 0, missing))
        return codes[text.codes]

    def _has_twins_of(self, cells: pa.Array) -> bool:
        """Whether any of these numbers is more than one of the categories."""
        counts = Counter(loose_keys(self._known[:_MOST_MERGED]))
        return any(counts[key] > 1 for key in loose_keys(cells))


def _merged_counts(
    text: Text, counts: NDArray[np.intp], marked: NDArray[np.bool_], key: Callable[[str], str]
) -> tuple[NDArray[np.intp], list[str]]:
    """Cells with the same `key` count for the commonest of them. Also returns two that differ beyond spacing."""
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
        return FREE_TEXT
    if (len(cells) > 20 and len(cells) > counts.sum() / 2) or (len(cells) >= 8 and counts.max() == 1):
        return FREE_TEXT if words >= 3 and not ID_NAME.search(name) else "ids or names"
    return None


def _are_codes(series: Series, text: Text) -> bool:
    if not isinstance(series.cells, Text) or not matches(text.values, r"^\d[\d.e]*$").any():
        return False
    as_points = replace(series, table=replace(series.table, decimal="."))
    return bool(why_not_quantities(series, read_numbers(as_points)))


def _warn_of_numbers(series: Series, count: int) -> None:
    values = read_numbers(series)
    words, example = values.stray_words(series)
    reason = why_not_quantities(series, values)
    are_plainly_codes = reason == LEADING_ZEROS and (count <= FEW_CODES or is_named_as_codes(series))
    if not (words or reason) or words > values.count(series) or are_plainly_codes:
        return
    if reason:
        series.warn(
            f"column {series.name!r} is read as categories: it has {reason}. If it holds quantities, "
            f"{series.giving_type('number')}. If not, give its type as category."
        )
    else:
        series.warn(
            f"numbers are mixed with words, such as {example}, so that column is read as categories. If it is not, "
            "give its type as number, or name the words as marks for missing values."
        )


def _warn_of_lost_identity(series: Series, text: Text, marked: NDArray[np.bool_]) -> None:
    cells = series.cells
    if not isinstance(cells, Text) and cells.dtype.kind == "f" and (np.abs(cells) >= EXACT_IN_FLOAT).any():
        series.warn(f"column {series.name!r} holds floats, which have lost digits of its codes. Pass integers or text.")
    if marked.sum() > 1 and (advice := keeping_advice(series, text, marked)):
        marks = listed(text.values.filter(marked).to_pylist())
        series.warn(f"in column {series.name!r}, {marks} all count as missing.{advice}")


def _number_with_unit(series: Series) -> str | None:
    cells = Text.of(series.cells).values
    measures = cells.filter(matches(cells, _WITH_UNIT))
    is_usual = len(measures) > max(1, 0.9 * len(cells)) and not ID_NAME.search(series.name)
    return measures[0].as_py() if is_usual else None


def _in_words(unseen: list[str]) -> str:
    shown = [listed([cell]) for cell in unseen[:3] if cell]
    if "" in unseen:
        shown.insert(0, "a missing value")
    return ", ".join(shown) + (" and others" if len(unseen) > 3 else "")
