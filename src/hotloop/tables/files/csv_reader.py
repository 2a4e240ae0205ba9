"""Reading a CSV file, gzipped or not. DuckDB parses it. Columns go by position, so no text of the user's enters SQL."""

import array
import glob
import gzip
import itertools
import math
import os
import re
import warnings
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import charset_normalizer
import duckdb
import numpy as np
import pyarrow as pa

from hotloop.errors import FileError, InputError
from hotloop.messages import counted
from hotloop.tables.files.csv_dialect import ONE_COLUMN, Dialect, find_dialect, prose_delimiter
from hotloop.tables.files.csv_lines import TextFile, survey, tidy_copy, warn_of_swallowed_rows
from hotloop.tables.files.csv_records import MOST_ROW_BYTES, SPACES
from hotloop.tables.spelling.codes import FRACTION, has_few_values, may_be_codes
from hotloop.tables.spelling.marks import MISSING_MARKS, NO_NUMBER_MARKS, is_marked, matches
from hotloop.tables.spelling.numbers import decimal_votes, parse_numbers
from hotloop.tables.table import EXACT_IN_FLOAT, Cells, Table, Text, numbered

_START_BYTES = 1 << 24  # the guesses are made from these. In a longer file, plain numbers are never held as text
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]  # the first that fits is taken: almost any bytes fit the last
_BATCH_CELLS = 1 << 21
_FP32_REACH = 1e4  # fp32 resolves a column to a thousandth of its deviation while its values are within so many


@dataclass(frozen=True)
class CsvOptions:
    """What the user has said about a file. Whatever is None is found out.

    not_missing: usual marks for a missing value that are words in this file.
    trained_decimals: the decimal marks of the model that the file is for.
    legacy: as for a `Table`.
    has_prose: whether the columns that are wanted hold sentences.
    sheet: the name of a workbook's sheet.
    """

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int | None = None
    not_missing: tuple[str, ...] = ()
    trained_decimals: frozenset[str] = frozenset()
    legacy: bool = False
    has_prose: bool = False
    sheet: str | None = None


@dataclass(frozen=True)
class OpenCsv:
    """A file that is ready for DuckDB. `table` lacks the cells.

    types: the columns that start with plain numbers. A later cell whose spelling may matter makes one text.
    few: those of them that start with a few whole numbers, among which that is so of any fraction.
    """

    table: Table
    how: str
    arguments: dict[str, Any]
    types: dict[int, str]
    few: frozenset[int]
    decimal: str


def read_csv(path: str, options: CsvOptions, expected: Collection[str], as_text: Collection[str]) -> tuple[Table, str]:
    """The table, and how it was read, in words. A row of empty cells is no row.

    `expected` names mark the header. Columns named in `as_text` keep their spelling unless most cells are distinct.
    """
    with open_csv(path, options, expected, as_text) as file:
        width = len(file.table.names)
        cells = _scan(file, {at: file.types.get(at) for at in range(width)})
        if late_words := [at for at in range(width) if at not in cells]:
            cells |= _scan(file, dict.fromkeys(late_words))
    return replace(file.table, data=[cells[at] for at in range(width)]), file.how


@contextmanager
def open_csv(path: str, options: CsvOptions, expected: Collection[str], as_text: Collection[str]) -> Iterator[OpenCsv]:
    with reading(path):
        file, dialect, large = _examined(TextFile.at(path), options, expected)
        found = survey(file, dialect)
        if found.has_open_quotes:
            warn_of_swallowed_rows(file, dialect, options.has_prose)
        names = column_names(dialect, path)
        usual_decimal = _usual_decimal(dialect)
        decimal = options.decimal or usual_decimal or "."
        if dialect.delimiter == ";" and not (options.decimal or usual_decimal) and options.trained_decimals != {","}:
            _warn_of_open_points(dialect, path)
        is_plain = large and (options.decimal or options.trained_decimals <= {decimal})
        types = _plain_number_types(dialect, names, decimal, as_text, options.legacy) if is_plain else {}
        few = frozenset(at for at in types if has_few_values(pa.array([row[at] for row in dialect.sample])))
        direct = large and file.encoding == "utf_8" and dialect.delimiter != SPACES and dialect.lines_above <= 1
        direct = direct and (found.is_tidy or options.legacy)
        with nullcontext((path, 0)) if direct else tidy_copy(file, dialect, options.legacy) as (source, gaps):
            arguments = {
                "path": glob.escape(os.path.abspath(source)),
                "delimiter": "\t" if dialect.delimiter == SPACES else dialect.delimiter,
                "skip": dialect.lines_above if direct else 0,
                "compression": "gzip" if direct and file.is_gzipped else "none",
            }
            table = Table([], names, dialect.header is not None, path, options.decimal, usual_decimal)
            table = replace(table, has_header_row=table.named, marks=missing_marks(options), legacy=options.legacy)
            yield OpenCsv(table, _described(dialect, file.encoding, decimal, gaps), arguments, types, few, decimal)


def missing_marks(options: CsvOptions) -> frozenset[str]:
    return MISSING_MARKS - {word.strip().lower() for word in options.not_missing} | {""}


def _examined(file: TextFile, options: CsvOptions, expected: Collection[str]) -> tuple[TextFile, Dialect, bool]:
    """The file with its encoding, its dialect, and whether it is large."""
    with file.open("rb") as stream:
        start = stream.read(_START_BYTES)
    large = len(start) == _START_BYTES
    if large:  # cut at a line's end, which in big-endian UTF-16 and UTF-32 is the last byte of a character
        end = max(start.rfind(b"\n"), start.rfind(b"\r"), 0) or len(start)
        start = start[: end + end % 2]
    file = replace(file, encoding=options.encoding or _encoding(start, file.path))
    text = start.decode(file.encoding).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text[:4]:
        raise FileError(f"Cannot read {file.path}: it holds zero bytes. Pass its --encoding, such as utf-16-le.")
    return file, dialect_of(text, file.path, options, expected), large


def dialect_of(text: str, path: str, options: CsvOptions, expected: Collection[str]) -> Dialect:
    """`text` is the start of the file."""
    words = [name for name in expected if not name.isdecimal()]
    delimiter = options.delimiter or (prose_delimiter(text, options.skip_lines, words) if options.has_prose else None)
    dialect = find_dialect(text, path, delimiter, options.header, options.skip_lines, words)
    if options.header is None and dialect.header is None and _starts_with_names(dialect, expected, path):
        dialect = find_dialect(text, path, dialect.delimiter, True, options.skip_lines, expected)
    return dialect


def _starts_with_names(dialect: Dialect, names: Collection[str], path: str) -> bool:
    """Names such as 0, 1, 2 or 2024 may be values too, so they make a header only if all are there."""
    first, *others = dialect.sample
    if not names or not set(names) <= set(first):
        return False
    places = [first.index(name) for name in names]
    if not all(any(row[at] == first[at] for row in others) for at in places):
        return True
    is_in_order = places == sorted(places)
    taken, flag = ("header", "--no-header") if is_in_order else ("row", "--header")
    warnings.warn(
        f"{path}: the first line may be a header or a row, and is read as a {taken}. If that is wrong, pass {flag}.",
        stacklevel=1,
    )
    return is_in_order


def _encoding(start: bytes, path: str) -> str:
    fitting = charset_normalizer.from_bytes(start, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not fitting:
        raise FileError(f"Cannot read {path}: it is not text in UTF-8, UTF-16 or Windows-1252. Pass --encoding.")
    return min((match.encoding for match in fitting), key=_ENCODINGS.index)


def column_names(dialect: Dialect, path: str) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for cell, default in zip(dialect.header or [""] * dialect.width, numbered(dialect.width), strict=True):
        numbers = itertools.count(2)
        name = cell or default
        while name in names:
            name = f"{cell or default}_{next(numbers)}"
        if cell and name != cell:
            warnings.warn(f"{path} has more than one column named {cell!r}. This one is now {name!r}.", stacklevel=1)
        names[name] = None
    return tuple(names)


def _usual_decimal(dialect: Dialect) -> str | None:
    points, commas = decimal_votes(pa.array([cell for row in dialect.sample for cell in row], pa.string()))
    return "," if commas > 10 * points else "." if points > 10 * commas else None


def _warn_of_open_points(dialect: Dialect, path: str) -> None:
    """Semicolons mostly go with decimal commas, where 1.500 is a whole number."""
    cells = pa.array([cell for row in dialect.sample for cell in row if "." in cell], pa.string())
    numbers, grouped = (~np.isnan(parse_numbers(cells, mark)) for mark in ".,")
    if numbers.any() and grouped[numbers].all():
        warnings.warn(
            f"{path}: in {cells[int(numbers.argmax())].as_py()!r} the point may group thousands, and is read as a "
            "decimal mark. Pass --decimal , or --decimal . to say which.",
            stacklevel=1,
        )


def _plain_number_types(
    dialect: Dialect, names: tuple[str, ...], decimal: str, as_text: Collection[str], legacy: bool
) -> dict[int, str]:
    """The columns that start with plain numbers only, each with the array type that holds it."""
    types = {}
    ends = {0: "first", len(names) - 1: "last"}
    for position, cells in enumerate(zip(*dialect.sample, strict=True)):
        values = pa.array(cells, pa.string())
        plain = matches(values, rf"^[+-]?(\d+[{decimal}]?\d*|[{decimal}]\d+)(e[+-]?\d+)?$")
        spelled = names[position] in as_text or ends.get(position) in as_text
        if not plain.any() or not (plain | is_marked(values, NO_NUMBER_MARKS)).all():
            continue
        if not legacy and may_be_codes(values.filter(plain)):
            continue
        if not spelled or 2 * len(set(cells)) > len(cells):
            numbers = parse_numbers(values, decimal)[plain]
            with np.errstate(all="ignore"):
                resolved = np.abs(numbers).max() <= min(_FP32_REACH * numbers.std(), 1e30)
            types[position] = "f" if resolved and not spelled else "d"
    return types


def _scan(file: OpenCsv, types: dict[int, str | None]) -> dict[int, Cells]:
    """One pass for the columns in `types`: as text if None. A column of numbers that has a word is left out."""
    width = len(file.table.names)
    selected = [_as_number(at, file) if kind else f"c{at}" for at, kind in types.items()]
    parts: dict[int, Any] = {at: array.array(kind) if kind else [] for at, kind in types.items()}
    for batch in batches(file.arguments, width, selected, max(2048, _BATCH_CELLS // width)):
        for (at, kind), column in zip(types.items(), batch.columns, strict=True):
            if not kind:
                parts[at].append(Text.piece(column))
            elif column.null_count:
                parts.pop(at, None)
            elif at in parts:
                with np.errstate(over="ignore"):
                    parts[at].frombytes(column.to_numpy().astype(kind).tobytes())
    return {at: np.asarray(parts.pop(at)) if types[at] else Text.join(parts.pop(at)) for at in list(parts)}


def batches(
    arguments: dict[str, Any], width: int, selected: list[str], rows: int, frugal: bool = False
) -> Iterator[pa.RecordBatch]:
    """`selected` is SQL over the columns c0, c1..., which are text. `frugal` saves memory at a cost in speed."""
    columns = {f"c{position}": "VARCHAR" for position in range(width)}
    query = f"""
        SELECT {", ".join(selected)}
        FROM read_csv($path, delim = $delimiter, skip = $skip, compression = $compression, columns = $columns,
            header = false, auto_detect = false, quote = '"', escape = '"', comment = '', hive_partitioning = false,
            max_line_size = {MOST_ROW_BYTES} {", buffer_size = 4194304" if frugal else ""})
        WHERE coalesce({", ".join(columns)}) IS NOT NULL
    """
    settings: dict[str, Any] = {"autoinstall_known_extensions": False} | ({"threads": 1} if frugal else {})
    with duckdb.connect(config=settings) as database:
        database.execute("SET enable_progress_bar = false")
        result = database.sql(query, params=arguments | {"columns": columns})
        yield from result.to_arrow_reader(rows)


def _as_number(at: int, file: OpenCsv) -> str:
    """SQL for a cell's number: NaN if it is missing, and NULL if it is anything else, or may be a code."""
    cell = f"c{at}"
    marks = ", ".join(f"'{mark}'" for mark in sorted(NO_NUMBER_MARKS))
    digits = cell if file.decimal == "." else f"translate({cell}, ',.', '.,')"
    missing = f"CASE WHEN coalesce(lower(trim({cell})), '') IN ({marks}) THEN 'nan'::DOUBLE END"
    number = f"coalesce(try_cast({digits} AS DOUBLE), {missing})"
    if file.table.legacy:
        return number
    codes = [
        f"{cell} >= '00' AND {cell} < '0:'",  # a leading zero
        f"strlen({cell}) >= {len(str(EXACT_IN_FLOAT))} AND NOT contains({cell}, '{file.decimal}')",
    ]
    if at in file.few:
        codes.append(f"strlen({cell}) > 2 AND regexp_matches({cell}, '{FRACTION}')")
    return f"CASE WHEN {' OR '.join(codes)} THEN NULL ELSE {number} END"


def _described(dialect: Dialect, encoding: str, decimal: str, gaps: int) -> str:
    names = {"\t": "tabs", ";": "semicolons", ",": "commas", SPACES: "runs of spaces", ONE_COLUMN: "one column"}
    facts = [encoding.replace("_", "-"), names.get(dialect.delimiter, repr(dialect.delimiter))]
    header, *skipped = layout_facts(dialect, gaps)
    return ", ".join([*facts, header, *(["decimal commas"] if decimal == "," else []), *skipped])


def layout_facts(dialect: Dialect, gaps: int) -> list[str]:
    facts = ["a header" if dialect.header else "no header"]
    for count, noun in ((dialect.titles, "title row"), (gaps, "empty row")):
        if count:
            facts.append(f"{counted(count, noun)} skipped")
    return facts


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise FileError(f"Cannot read {path}: {error}. Pass its --encoding, such as cp1252.") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FileError(f"Cannot read {path}: its gzip data is damaged or cut short ({error}).") from error
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        if isinstance(error, FileError | InputError):
            raise
        raise FileError(f"Cannot read {path} as CSV: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    """DuckDB's diagnosis, without its copy of the line and its advice on options that hotloop does not have."""
    diagnosis = re.split(r"\n(?:Possible|The search space)", str(error))[0].split(" Error: ", 1)[-1].strip()
    first, _, rest = diagnosis.partition("\n")
    cause = ". ".join(line.rstrip(".") for line in (first, rest.rpartition("\n")[2]) if line)
    return cause + (". Pass its --encoding, such as cp1252" if "unicode" in cause else "")
