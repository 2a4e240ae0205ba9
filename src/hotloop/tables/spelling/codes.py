"""Text that only resembles numbers, and what two spellings of one category have in common."""

import re
from collections.abc import Hashable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.messages import listed
from hotloop.tables.spelling.dates import WrittenDates
from hotloop.tables.spelling.durations import parse_durations
from hotloop.tables.spelling.marks import matches
from hotloop.tables.spelling.numbers import parse_numbers
from hotloop.tables.table import EXACT_IN_FLOAT, folded

LEADING_ZEROS = "leading zeros"
FRACTION = r"\d[.,eE]\d"
_LEAST_PADDED_SHARE = 0.01  # of the rows. Fewer are slips
_LEAST_REPEATS = 4  # rows for each code, on average
_MOST_CODES = 200  # a column of more values in two spellings holds quantities that two programs wrote
_MOST_PADDED_CODES = 1_000  # a column keeps no more categories
FEW_CODES = 20  # as categories, so few lose nothing even if they are quantities
_TRUTHS = {"false": 0.0, "true": 1.0}
_DIGITS = re.compile("[0-9]+")
_INTERVAL = re.compile(r"[(\[](.+), (.+)[)\]]|\{'left': (.+), 'right': (.+)\}")  # as pandas and Arrow spell it


def why_codes(cells: pa.Array, counts: NDArray[np.intp], numbers: NDArray[np.float64], named_so: bool) -> str | None:
    """What shows that distinct cells are codes, if anything does. `numbers` is what they would be as quantities."""
    present = (counts > 0) & ~np.isnan(numbers)
    cells, counts, numbers = cells.filter(present), counts[present], numbers[present]
    repeat = counts.sum() >= _LEAST_REPEATS * len(cells)
    are_few = len(cells) <= min(FEW_CODES, counts.sum() / 2)
    could_be_categories = are_few or (repeat and len(cells) <= _MOST_PADDED_CODES)
    if are_padded(cells, counts, fractions_too=named_so) and (named_so or could_be_categories):
        return LEADING_ZEROS
    if are_few and len(grades := cells.filter(matches(cells, r"^\d\d? ?[-+\x{2212}\x{2013}]$"))):
        return f"grades or bands, such as {listed([grades[0].as_py()])}"
    if not repeat:
        return None
    if matches(cells.filter(np.abs(numbers) >= EXACT_IN_FLOAT), r"^-?\d*[1-9]\d?\d?$").any():  # unlike a round time
        return "more digits than a number holds"
    if len(cells) <= _MOST_CODES:
        plain = (counts > 1) & matches(cells, r"^\d+([.,]\d+)?(e\d+)?$")
        first: dict[float, str] = {}
        for cell, number in zip(cells.filter(plain).to_pylist(), numbers[plain].tolist(), strict=True):
            short, long = sorted([first.setdefault(number, cell), cell], key=len)
            same_digits = re.sub(r"\D", "", short) == re.sub(r"\D", "", long)
            # Programs mix 3 and 3.0 freely.
            if not same_digits and (len(cells) <= FEW_CODES or not short.isdecimal()):
                return f"two spellings of one number, such as {listed([short, long])}"
    return None


def are_padded(cells: pa.Array, counts: NDArray[np.intp], fractions_too: bool = False) -> bool:
    """Whether these have leading zeros and no sign. A fraction such as 026.5 is more often a quantity than a code."""
    if counts[has_leading_zero(cells)].sum() < max(2, _LEAST_PADDED_SHARE * counts.sum()):
        return False
    return not matches(cells, r"^[+-]0\d|^0\d.*[^\d.,]" if fractions_too else r"^[+-]0\d|^0\d+\D").any()


def may_be_codes(start: pa.Array) -> bool:
    """Whether the first cells of a column of numbers show that their spelling may matter."""
    is_repeating_fractions = has_few_values(start) and matches(start, FRACTION).any()
    return bool(is_repeating_fractions or has_leading_zero(start).any() or matches(start, r"^-?\d{16,}$").any())


def has_few_values(start: pa.Array) -> bool:
    """Whether the first cells of a column leave it open that it has codes such as 3.1 and 3.10."""
    return len(start.unique()) <= min(_MOST_CODES, len(start) / 2)


def has_leading_zero(cells: pa.Array) -> NDArray[np.bool_]:
    """A colon comes next after the digits, and comparing is much quicker than a pattern."""
    starts = pc.and_(pc.greater_equal(cells, "00"), pc.less(cells, "0:"))
    return starts.fill_null(False).to_numpy(zero_copy_only=False)


def word_key(cell: str) -> str:
    """What is left of a word when case, spacing and a period after it are set aside."""
    word = folded(cell)
    return word.removesuffix(".") if word[-2:-1].isalpha() else word


def loose_keys(cells: pa.Array, wide: bool = True) -> list[Hashable]:
    """What each cell means, however it is spelled: "YES" is "yes", 2.0 is 2, and True is 1.

    `wide` adds a period after a word, and what a frame and its CSV file spell differently: dates, durations,
    intervals, decimal commas and fp32.
    """
    words = cells.to_pylist()
    keys: list[Hashable] = [_TRUTHS.get(word, word) for word in map(word_key if wide else folded, words)]
    keys = list(map(_interval_ends, keys)) if wide else keys
    numbers = np.array([float(word) if _DIGITS.fullmatch(word) else np.nan for word in words])
    if unclear := [at for at in np.flatnonzero(np.isnan(numbers)).tolist() if _DIGITS.search(words[at])]:
        numbers[unclear] = _loose_numbers(cells.take(unclear), wide)  # its patterns take milliseconds to compile
    return [number if abs(number) < EXACT_IN_FLOAT else key for key, number in zip(keys, numbers.tolist(), strict=True)]


def _loose_numbers(cells: pa.Array, wide: bool) -> NDArray[np.float64]:
    numbers = parse_numbers(cells, ".")
    if wide:
        numbers = np.where(np.isnan(numbers), parse_numbers(cells, ","), numbers)
        numbers = _as_short_as_in_fp32(numbers)
        timed = np.flatnonzero(np.isnan(numbers) & matches(cells, r"\d:\d\d|^\d{4}-\d\d-\d\d|\d days$"))
        dates = WrittenDates.of(cells.take(timed))
        instants = dates.seconds("month") - np.nan_to_num(dates.offsets)
        numbers[timed] = np.where(np.isnan(instants), parse_durations(cells.take(timed)), instants)
    return numbers


def _as_short_as_in_fp32(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """0.10000000149011612 is what becomes of 0.1 in fp32."""
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32)
    widened = (narrow == numbers) & (numbers != np.floor(numbers))
    numbers[widened] = narrow[widened].astype(str).astype(np.float64)
    return numbers


def _interval_ends(key: Hashable) -> Hashable:
    match = _INTERVAL.fullmatch(key) if isinstance(key, str) else None
    return tuple(end.removesuffix(".0") for end in match.groups() if end) if match else key
