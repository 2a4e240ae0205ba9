"""How people write numbers and missing values. All of it works on a column's distinct cells at once."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.tables.table import Table, Text, listed

_SPREADSHEET_ERRORS = ("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_MARKS = frozenset({"", "?", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "\\n", *_SPREADSHEET_ERRORS})
# Among numbers and dates these are missing too, but they are fair names for a category.
NO_NUMBER_MARKS = MISSING_MARKS | {"none", "nil", "missing", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}

_CURRENCY = r"(?:(?:R|US|A|C)?\p{Sc}|USD|EUR|GBP|CHF|JPY|INR|kr|zł|Kč)"
_UNITS = rf"^([+-]?\(?){_CURRENCY}[\s\x{{a0}}]*|[\s\x{{a0}}\x{{202f}}]?(?:%|{_CURRENCY})(\)?)$"
_GROUPING = {".": r"[,'\x{2019} \x{a0}\x{202f}]", ",": r"[.'\x{2019} \x{a0}\x{202f}]"}


def matches(values: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(values, pattern, ignore_case=True).to_numpy(zero_copy_only=False)


def is_marked(values: pa.Array, marks: Collection[str], own: Collection[str] = ()) -> NDArray[np.bool_]:
    """Which cells are one of the usual `marks` or of the user's `own`, in any case."""
    wanted = pa.array([*marks, *(mark.strip().lower() for mark in own)], values.type)
    return pc.is_in(pc.utf8_lower(values), wanted).to_numpy(zero_copy_only=False)


def numeric_marks(marks: Collection[str]) -> NDArray[np.float64]:
    """The marks that are numbers, so that -200 also stands for -200,0. Each is there as fp32 rounds it, too."""
    if not marks:
        return np.empty(0)
    numbers = parse_numbers(pa.array([mark.strip().replace(",", ".") for mark in marks], pa.string()), ".")
    numbers = numbers[~np.isnan(numbers)]
    with np.errstate(over="ignore"):
        return np.union1d(numbers, numbers.astype(np.float32))


def parse_numbers(values: pa.Array, decimal: str) -> NDArray[np.float64]:
    """Each cell's number, or NaN. Thousands may be grouped, and a currency or percent sign is dropped."""
    mark, grouping = f"[{decimal}]", _GROUPING[decimal]
    if not matches(values, rf"^[+-]?\d+({mark}\d+)?(e[+-]?\d+)?$|^$").all():
        values = pc.replace_substring(values, "\N{MINUS SIGN}", "-")
        values = pc.replace_substring_regex(values, _UNITS, r"\1\2")
        values = pc.replace_substring_regex(values, r"^\((.*)\)$", r"-\1")  # as accountants write a loss
        in_lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" * (decimal == ".")
        whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+{in_lakhs})"
        valid = matches(values, rf"^[+-]?(({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?|inf|infinity)$")
        values = pc.if_else(valid, pc.replace_substring_regex(values, rf"^\+|{grouping}", ""), "")
    plain = pc.if_else(pc.equal(values, ""), "nan", pc.replace_substring(values, ",", "."))
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def decimal_votes(values: pa.Array) -> tuple[int, int]:
    """How many cells are a number only with a decimal point, and how many only with a decimal comma."""
    point, comma = (~np.isnan(parse_numbers(values, mark)) for mark in ".,")
    return int((point & ~comma).sum()), int((comma & ~point).sum())


def spelled_numbers(table: Table, position: int, text: Text) -> NDArray[np.float64]:
    """The number of each of a column's distinct cells, by the decimal mark that the column or else its table shows."""
    values, decimal = text.values, table.decimal
    has_comma = pc.any(pc.match_substring(values, ",")).as_py()
    if decimal is None and (has_comma or table.usual_decimal == ","):
        points, commas = decimal_votes(values)
        decimal = table.usual_decimal if points == commas == 0 else ".,"[commas > points]
    numbers = parse_numbers(values, decimal or ".")
    if decimal is None and has_comma and 2 * np.isnan(numbers).sum() <= len(numbers):
        open_cells = matches(values, ",") & ~np.isnan(numbers)
        if open_cells.any():
            row = int(open_cells[text.codes].argmax())
            advice = "Pass --decimal , or --decimal . to say which." if table.path else "Convert the column to numbers."
            raise InputError(
                f"{table.source}, {table.place(row, position)}: in {listed([values[text.codes[row]].as_py()])} the "
                f"comma may be a decimal mark or may group thousands. {advice}"
            )
    return numbers
