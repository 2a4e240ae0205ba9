"""Cutting lines into cells, under a delimiter that is given."""

import csv
import re
from collections.abc import Iterable, Iterator

SPACES = " "  # as a delimiter: any run of spaces and tabs
MOST_ROW_BYTES = 1 << 21
_SAMPLE_ROWS = 1_000
_SAMPLE_CHARACTERS = 1 << 20
_SPACED_CELL = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')


def with_tabs(line: str) -> str:
    """A line whose cells are set apart by runs of spaces, with a tab between them instead."""
    return "\t".join(_SPACED_CELL.findall(line) if '"' in line else line.split()) + "\n"


def records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[list[str], int, int]]:
    """Each row's cells, the number of lines above it, and the number of its last line."""
    source, separator = (map(with_tabs, lines), "\t") if delimiter == SPACES else (lines, delimiter)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    usual_limit = csv.field_size_limit(MOST_ROW_BYTES)
    start = 0
    try:
        for cells in reader:
            yield cells, start, reader.line_num
            start = reader.line_num
    except csv.Error:  # a quote that never closes: the wrong delimiter, or a fault that the parser will name
        pass
    finally:
        csv.field_size_limit(usual_limit)


def first_lines(source: Iterable[str]) -> list[str]:
    """Enough of them to judge by, and not cut short within quotes."""
    lines = []
    size = quotes = 0
    for line in source:
        lines.append(line)
        size += len(line)
        quotes += line.count('"')
        is_enough = len(lines) >= _SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(lines) > 10)
        if is_enough and (quotes % 2 == 0 or size > _SAMPLE_CHARACTERS + MOST_ROW_BYTES):
            break
    return lines
