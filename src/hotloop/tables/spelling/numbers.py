"""Reading numbers from text, with grouped thousands, currency marks and either decimal mark."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.tables.spelling.marks import is_marked, matches

_CURRENCY = r"(?:(?:R|US|A|C)?\p{Sc}|USD|EUR|GBP|CHF|JPY|INR|kr|zł|Kč)"
_UNITS = rf"^([+-]?\(?){_CURRENCY}[\s\x{{a0}}]*|[\s\x{{a0}}\x{{202f}}]?(?:%|{_CURRENCY})(\)?)$"
_GROUPING = {".": r"[,'\x{2019} \x{a0}\x{202f}]", ",": r"[.'\x{2019} \x{a0}\x{202f}]"}
_DASH = r"[-\x{2012}-\x{2014}\x{2212}]"
_SIGN = rf"(?:{_DASH}|[+(<]|[cd]r)"
_AMOUNT = r"^(?P<before>[^\d.,]*)(?P<digits>[\d.,].*\d|\d)(?P<after>\D*)$"
# What stands around an amount's digits, #, once its currency and spaces are set aside.
_GAINS = ("+#", "#+", "#dr")
_LOSSES = ("-#", "#-", "(#)", "<#>")
_CREDIT = "#cr"


def with_plain_signs(values: pa.Array, credits: bool) -> pa.Array:
    """Amounts such as 12.50-, "- $ 12.50" and "(12.50) EUR" as -12.50. With `credits`, 12.50 CR is one of them."""
    signed = matches(values, rf"^\D*{_SIGN}|{_SIGN}\D*$") & ~matches(values, r"^-[\d.,]+$")
    if not signed.any():
        return values
    cells = values.filter(signed).cast(pa.string())
    before, digits, after = pc.extract_regex(cells, _AMOUNT).flatten()
    shapes = pc.binary_join_element_wise(before, after, "#").fill_null("")
    shapes = pc.replace_substring_regex(shapes, rf"{_CURRENCY}|[%\s\p{{Zs}}]", "")
    shapes = pc.replace_substring_regex(pc.replace_substring_regex(shapes, _DASH, "-"), r"(?i)(r)\.$", r"\1")
    is_loss = is_marked(shapes, (*_LOSSES, _CREDIT) if credits else _LOSSES)
    is_zero = matches(cells, rf"^({_CURRENCY}\s*{_DASH}|{_DASH}\s*{_CURRENCY})$")  # a spreadsheet's accounting format
    cells = pc.if_else(is_zero, "0", cells)
    cells = pc.if_else(is_marked(shapes, _GAINS), digits, cells)
    cells = pc.if_else(is_loss, pc.binary_join_element_wise("-", digits, ""), cells)
    return pc.replace_with_mask(values, pa.array(signed), cells.cast(values.type))


def has_credits(values: pa.Array) -> bool:
    """Whether CR in this column is a credit. On every number, or on rupees with no DR, it is a unit, such as crore."""
    marked = matches(values, r"\d\W*cr\b")
    if not marked.any() or matches(values, r"\d\W*dr\b").any():
        return True
    return bool(matches(values, r"\d")[~marked].any() and not matches(values, "\N{INDIAN RUPEE SIGN}|inr").any())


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
