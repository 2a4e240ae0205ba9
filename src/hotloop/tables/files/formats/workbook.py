"""Excel and OpenDocument workbooks."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from hotloop.errors import FileError, InputError
from hotloop.messages import counted, listed
from hotloop.tables.files.csv_reader import CsvOptions, column_names, dialect_of, layout_facts, missing_marks
from hotloop.tables.files.formats.file_format import Choice, FileFormat
from hotloop.tables.frames import Objects, objects_table
from hotloop.tables.table import EXACT_IN_FLOAT, Table, name_key, require_few_columns

_SAMPLE_ROWS = 1_000
_TOP_ROWS = 50


class Workbook(FileFormat):
    """One of its sheets, which can only be read whole."""

    signatures = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

    def size(self) -> int:
        """None, since pieces would save nothing."""
        return 0

    def whole(self) -> Table:
        sheet, marks = self._sheet, missing_marks(self.options)
        self.how = sheet.how
        columns = {name: _without_marks(cells, marks) for name, cells in sheet.columns.items()}
        table = objects_table(columns, self.options.legacy)
        return replace(table, named=sheet.named, has_header_row=sheet.named, marks=marks)

    def pieces(self) -> Iterator[Table]:
        yield self.whole()

    def as_written(self, choose: Choice) -> Iterator[list[pa.Array]]:
        """As text, since the cells of one column may be of several types."""
        columns = list(self._sheet.columns.values())
        positions = choose(Table([], tuple(self._sheet.columns), self._sheet.named, self.path))
        yield [pa.array([str(cell) or None for cell in columns[at]], pa.string()) for at in positions]

    @cached_property
    def _sheet(self) -> "_Sheet":
        return _read_sheet(self.path, self.options, self.expected)


class _Sheet(NamedTuple):
    columns: Objects
    named: bool
    how: str


def _read_sheet(path: str, options: CsvOptions, expected: Collection[str]) -> _Sheet:
    """Titles and the header are found as in a CSV file. A row of empty cells is no row, nor is a repeated header."""
    try:
        with open(path, "rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            sheet, which = _chosen(workbook, options.sheet, path, expected)
            require_few_columns(sheet.width, path)
            above = sheet.start[0] if sheet.start else 0
            rows = [list(map(_value, row)) for row in sheet.to_python()[max((options.skip_lines or 0) - above, 0) :]]
    except CalamineError as error:
        raise FileError(
            f"Cannot read {path} as an Excel workbook: {error}. If it is a zip archive, unpack it. If it has a "
            "password, save it without one."
        ) from error
    filled = [at for at, row in enumerate(rows) if any(map(_is_filled, row))]
    text = io.StringIO()
    spelled = ([" ".join(str(cell).split()) for cell in rows[at]] for at in islice(filled, _SAMPLE_ROWS))
    csv.writer(text, lineterminator="\n").writerows(spelled)
    layout = replace(options, delimiter=",", skip_lines=None if options.skip_lines is None else 0)
    dialect = dialect_of(text.getvalue(), path, layout, expected)
    body = filled[dialect.lines_above :]
    facts = layout_facts(dialect, gaps=body[-1] + 1 - body[0] - len(body))
    if dialect.header is not None:
        body = [at for at in body if rows[at] != rows[filled[dialect.lines_above - 1]]]
    names = column_names(dialect, path)
    columns = {name: [rows[at][position] for at in body] for position, name in enumerate(names)}
    return _Sheet(columns, dialect.header is not None, ", ".join([which, *facts]))


def _chosen(
    workbook: CalamineWorkbook, name: str | None, path: str, expected: Collection[str]
) -> tuple[CalamineSheet, str]:
    """The sheet of that name, or else the likeliest of those that are shown, and which it is, in words."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if name is not None:
        if name not in names:
            raise InputError(f"{path} has no sheet {listed([name])}. It has {listed(names)}.")
        return workbook.get_sheet_by_name(name), f"sheet {listed([name])}"
    shown = (workbook.get_sheet_by_name(x.name) for x in sheets if x.visible == SheetVisibleEnum.Visible)
    sheet = _likeliest((sheet for sheet in shown if sheet.height), set(map(name_key, expected)))
    if sheet is None:
        raise InputError(f"{path} has no rows.")
    others = f" (--sheet chooses among {counted(len(names), 'sheet')})" if len(names) > 1 else ""
    return sheet, f"sheet {listed([sheet.name])}{others}"


def _likeliest(sheets: Iterable[CalamineSheet], expected: set[str]) -> CalamineSheet | None:
    """The first that has an expected name near its top, unlike a sheet of notes. Failing that, the first."""
    first = None
    for sheet in sheets:
        if not expected or any(name_key(str(x)) in expected for row in sheet.to_python(nrows=_TOP_ROWS) for x in row):
            return sheet
        first = first or sheet
    return first


def _value(cell: Any) -> Any:
    """A workbook holds whole numbers as floats."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < EXACT_IN_FLOAT else cell


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _without_marks(cells: Collection[Any], marks: frozenset[str]) -> list[Any]:
    """A mark such as NA leaves a column of numbers or of dates what it is."""
    words = {cell for cell in cells if isinstance(cell, str)}
    is_typed = any(not isinstance(cell, str) for cell in cells) and all(x.strip().lower() in marks for x in words)
    return [None if isinstance(cell, str) else cell for cell in cells] if is_typed else list(cells)
