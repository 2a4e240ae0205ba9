"""Reading numbers from text, with grouped thousands, currency marks and either decimal mark."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.tables.spelling.marks import matches

_CURRENCY = r"(?:(?:R|US|A|C)?\p{Sc}|USD|EUR|GBP|CHF|JPY|INR|kr|zł|Kč)"
_UNITS = rf"^([+-]?\(?){_CURRENCY}[\s\x{{a0}}]*|[\s\x{{a0}}\x{{202f}}]?(?:%|{_CURRENCY})(\)?)$"
_GROUPING = {".": r"[,'\x{2019} \x{a0}\x{202f}]", ",": r"[.'\x{2019} \x{a0}\x{202f}]"}
_ACCOUNTANTS_SIGNS = {  # each with its plain form, in the order in which they are undone
    r"^[\x{2012}-\x{2014}](.*\d.*)$": r"-\1",  # a dash for a minus
    rf"(?i)^(.*\d.*?) ?(?:[-\x{{2212}}\x{{2013}}]|cr\.?)(?: ?{_CURRENCY})?$": r"-\1",  # a minus behind, or a credit
    r"(?i)^(.*\d.*?) ?dr\.?$": r"\1",
    r"^(.*[.,]\d\d) ?\+$": r"\1",  # unlike 5+, which is five or more
    r"^\(\s+(.*?)\s*\)$": r"(\1)",
    rf"^{_CURRENCY}\s*[-\x{{2013}}]$|^[-\x{{2013}}]\s*{_CURRENCY}$": "0",  # a spreadsheet's accounting format
}


def with_plain_signs(values: pa.Array) -> pa.Array:
    """12.50- and 12.50 CR as -12.50, 12.50 DR as 12.50, and "$ -" as 0."""
    if matches(values, r"([-+\x{2212}\x{2013}]|[cd]r)\D*$|^[\x{2012}-\x{2014}]|^\(\s").any():
        for pattern, plain in _ACCOUNTANTS_SIGNS.items():
            values = pc.replace_substring_regex(values, pattern, plain)
    return values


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
    mark = f"[{decimal}]"
    grouping = _GROUPING[decimal]
    if not matches(values, rf"^[+-]?\d+({mark}\d+)?(e[+-]?\d+)?$|^$").all():
        values = pc.replace_substring(values, "\N{MINUS SIGN}", "-")
        values = pc.replace_substring_regex(values, _UNITS, r"\1\2")
        values = pc.replace_substring_regex(values, r"^\((.*)\)$", r"-\1")  # as accountants write a loss
        in_lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if decimal == "." else ""
        whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+{in_lakhs})"
        valid = matches(values, rf"^[+-]?(({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?|inf|infinity)$")
        values = pc.if_else(valid, pc.replace_substring_regex(values, rf"^\+|{grouping}", ""), "")
    plain = pc.if_else(pc.equal(values, ""), "nan", pc.replace_substring(values, ",", "."))
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def decimal_votes(values: pa.Array) -> tuple[int, int]:
    """How many cells are a number only with a decimal point, and how many only with a decimal comma."""
    point, comma = (~np.isnan(parse_numbers(values, mark)) for mark in ".,")
    return int((point & ~comma).sum()), int((comma & ~point).sum())
