"""Finding cells by their text: the marks for a missing value, and any pattern."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_SPREADSHEET_ERRORS = ("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_MARKS = frozenset({"", "?", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "\\n", *_SPREADSHEET_ERRORS})
# Among numbers and dates these are missing too, but they are fair names for a category.
NO_NUMBER_MARKS = MISSING_MARKS | {"none", "nil", "missing", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}


def matches(values: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(values, pattern, ignore_case=True).to_numpy(zero_copy_only=False)


def is_marked(values: pa.Array, marks: Collection[str], own: Collection[str] = ()) -> NDArray[np.bool_]:
    """Which cells are one of the usual `marks` or of the user's `own`, in any case."""
    wanted = pa.array([*marks, *(mark.strip().lower() for mark in own)], values.type)
    return pc.is_in(pc.utf8_lower(values), wanted).to_numpy(zero_copy_only=False)
