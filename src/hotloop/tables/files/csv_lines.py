"""The lines of a text file, before they are parsed: those that are no rows, and quotes that swallow rows."""

import gzip
import itertools
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TextIO

from hotloop.storage.temporary import temporary_folder
from hotloop.tables.files.csv_dialect import Dialect
from hotloop.tables.files.csv_records import SPACES, records, with_tabs
from hotloop.tables.files.spool import needing_room
from hotloop.tables.spelling.marks import NO_NUMBER_MARKS

_BLOCK_CHARACTERS = 1 << 20
_BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class TextFile:
    path: str
    is_gzipped: bool
    encoding: str = "utf_8"

    @classmethod
    def at(cls, path: str) -> Self:
        with open(path, "rb") as stream:
            return cls(path, is_gzipped=stream.read(2) == b"\x1f\x8b")

    def open(self, mode: str = "rt") -> Any:
        """As text, every kind of line end reads as a newline."""
        opener: Any = gzip.open if self.is_gzipped else open
        return opener(self.path, mode, encoding=self.encoding if mode == "rt" else None)


class Survey(NamedTuple):
    is_tidy: bool  # whether a tidy copy would have the same rows
    has_open_quotes: bool  # whether any line has an odd number of them


def survey(file: TextFile, dialect: Dialect) -> Survey:
    """One quick pass over all of the file."""
    blank_line = re.compile(rf"\n[{re.escape(_blanks(dialect))}]+\n")
    is_tidy, has_open_quotes = True, False
    with file.open() as stream:
        header = _header_line(stream, dialect)
        while block := stream.read(_BLOCK_CHARACTERS) + stream.readline():
            is_tidy = is_tidy and not (header and header in block) and not blank_line.search(f"\n{block}\n")
            if not has_open_quotes and '"' in block:
                has_open_quotes = any(line.count('"') % 2 for line in block.split("\n"))
        return Survey(is_tidy and stream.newlines in (None, "\n", "\r\n"), has_open_quotes)


@contextmanager
def tidy_copy(file: TextFile, dialect: Dialect, legacy: bool) -> Iterator[tuple[str, int]]:
    """The rows alone, in UTF-8 and with one kind of line end, and how many rows of empty cells were between them.

    Other lines are left blank, so the numbering holds.
    """
    with ExitStack() as stack:
        with file.open() as stream, needing_room(f"a tidied copy of {file.path}"):
            header = _header_line(stream, dialect)
            headers = {header} if legacy else {header, _BYTE_ORDER_MARK + header}  # of files joined end to end
            copy = stack.enter_context(temporary_folder()) / "rows.csv"
            with open(copy, "w", encoding="utf-8", newline="") as out:
                gaps = _write_rows(stream, out, dialect, headers)
        yield str(copy), gaps


def warn_of_swallowed_rows(file: TextFile, dialect: Dialect, has_prose: bool) -> None:
    """A cell may have line breaks. If most of its lines are whole rows, its quotation marks are strays."""
    if dialect.delimiter == SPACES:  # each line is cut into cells by itself
        return
    columns = list(enumerate(zip(*dialect.sample, strict=True)))
    numeric = [at for at, cells in columns if any(map(_has_digit, cells)) and not any(map(_is_word, cells))]
    unspaced = [at for at, cells in columns if has_prose and not any(" " in cell for cell in cells)]

    def is_row(line: str) -> bool:
        """A row may have a stray word among its numbers. A sentence with a comma is no text and label."""
        cells = line.split(dialect.delimiter)
        if len(cells) != dialect.width or any(" " in cells[at].strip() for at in unspaced):
            return False
        return 2 * sum(_is_word(cells[at]) for at in numeric) < max(1, len(numeric))

    with file.open() as stream:
        parsed, raw = itertools.tee(itertools.islice(stream, dialect.lines_above, None))
        for _, start, end in records(parsed, dialect.delimiter):
            lines = list(itertools.islice(raw, end - start))
            if len(lines) > 1 and (dialect.width > 1 or numeric) and 2 * sum(map(is_row, lines)) > len(lines):
                first, last = dialect.lines_above + start + 1, dialect.lines_above + end
                warnings.warn(
                    f"{file.path}, line {first:,}: a quoted cell runs on to line {last:,}, so {len(lines):,} lines "
                    "that look like rows are read as one. If its quotation marks belong to the text, write them as "
                    '"" within quotes.',
                    stacklevel=1,
                )
                return


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _is_word(cell: str) -> bool:
    return not _has_digit(cell) and cell.strip().lower() not in NO_NUMBER_MARKS


def _blanks(dialect: Dialect) -> str:
    return f' \t\x1a"{dialect.delimiter}'


def _header_line(stream: TextIO, dialect: Dialect) -> str:
    """Reads the lines above the rows. "" if there is no header that could be told from a row."""
    above = [stream.readline() for _ in range(dialect.lines_above)]
    if not dialect.header or dialect.width == 1:
        return ""
    others = [row for row in dialect.sample if row != dialect.header]
    are_values = all(any(row[at] == name for row in others) for at, name in enumerate(dialect.header))  # as 0,1 may be
    return "" if are_values else above[-1].removeprefix(_BYTE_ORDER_MARK)


def _write_rows(stream: TextIO, out: TextIO, dialect: Dialect, headers: set[str]) -> int:
    blanks = _blanks(dialect) + "\n"
    out.write("\n" * dialect.lines_above)
    empty = gaps = 0
    for line in itertools.chain([stream.readline().removeprefix(_BYTE_ORDER_MARK)], stream):
        if line in headers or (not line.strip(blanks) and line.count('"') % 2 == 0):
            out.write("\n")
            empty += line not in headers and (dialect.width == 1 or dialect.delimiter in line)
        else:
            out.write(with_tabs(line) if dialect.delimiter == SPACES else line)
            gaps = empty
    return gaps
