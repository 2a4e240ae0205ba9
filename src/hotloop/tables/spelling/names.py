"""What a column's name says about its cells."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_CODE_WORD = re.compile(r"\w*id|key|cd|(zip|post|postal)?code|zip|sku|fips")
_PLAIN_WORD = re.compile(  # which only ends like an id
    r"\w*(paid|valid|oid|acid|lipid|fluid|liquid|solid|humid|rapid|hybrid|grid|covid|medicaid)|[ar]?aid|[bdklm]id"
)
_NUMBER_WORDS = ("no", "nr", "nbr", "number")
_COUNTED_IN_ORDER = re.compile("hour|day|week|month|quarter|year|sample|trial|step|round|floor|page|atomic")


def names_codes(name: str) -> bool:
    """The last word says what a column holds: `store_code` has codes, and `code_lines` has a count."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words:
        return False
    if words[-1] in _NUMBER_WORDS and name.lower().rstrip(".").endswith(words[-1]):  # unlike NO2
        return len(words) > 1 and not _COUNTED_IN_ORDER.fullmatch(words[-2])
    return words[0] == "id" or bool(_CODE_WORD.fullmatch(words[-1]) and not _PLAIN_WORD.fullmatch(words[-1]))
