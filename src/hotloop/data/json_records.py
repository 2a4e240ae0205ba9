"""The values of a JSON file that has one a line, or one list of them all."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from hotloop.errors import InputError


def json_records(lines: Iterable[str], name: str, is_list: bool) -> Iterator[tuple[str, Any]]:
    """Each with its place in words. The lines have no line ends, and `name` is the file's."""
    if is_list:
        return ((f"Item {number:,}", x) for number, x in enumerate(_parsed("\n".join(lines), name, 1), 1))
    return ((f"Line {number:,}", _parsed(x, name, number)) for number, x in enumerate(lines, 1) if x.strip())


def _parsed(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line, reason = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise InputError(f"Line {line:,} of {name} is not JSON ({reason}). Give one object a line.") from None
