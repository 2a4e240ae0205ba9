"""Finding cells by their text: the marks for a missing value, and any pattern."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.tables.table import FEW_CELLS

_SPREADSHEET_ERRORS = ("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_MARKS = frozenset({"", "?", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "\\n", *_SPREADSHEET_ERRORS})
# Among numbers and dates these are missing too, but they are fair names for a category.
NO_NUMBER_MARKS = MISSING_MARKS | {"none", "nil", "missing", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}


def matches(values: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(values, pattern, ignore_case=True).to_numpy(zero_copy_only=False)


def is_marked(values: pa.Array, marks: Collection[str], own: Collection[str] = ()) -> NDArray[np.bool_]:
    """Which cells are one of the usual `marks` or of the user's `own`, in any case."""
    wanted = [*marks, *(mark.strip().lower() for mark in own)]
    if len(values) <= FEW_CELLS and not values.null_count:
        cells = values.to_pylist()
        if all(map(str.isascii, cells)):  # Python and Arrow differ on the lower case of a few other letters
            return np.array([cell.lower() in wanted for cell in cells], bool)
    return pc.is_in(pc.utf8_lower(values), pa.array(wanted, values.type)).to_numpy(zero_copy_only=False)
