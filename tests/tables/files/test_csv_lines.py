"""Files of every size get the same clean-up, and quotes that swallow rows are named."""

import gzip
import os
import resource
import signal
import subprocess
import sys

import pytest

import hotloop as hl
from hotloop.tables.files import csv_lines, csv_reader
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.pieces import TableFile
from hotloop.tables.files.reader import read_table
from hotloop.tables.table import Text

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HEADER = "size,item,sold\n"
LINES = [f"{number}.5,{'pipe' if number % 3 else 'Tür'},{number % 2}\n" for number in range(300)]
START, END = "".join(LINES[:250]), "".join(LINES[250:])


@pytest.fixture(params=["small", "large", "in pieces"])
def read(request, monkeypatch, tmp_path):
    """Gives the rows of a file, as text."""
    monkeypatch.setattr(csv_lines, "_BLOCK_CHARACTERS", 700)
    if request.param != "small":
        monkeypatch.setattr(csv_reader, "_START_BYTES", 2000)

    def rows(contents):
        path = tmp_path / "rows.csv"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        source = path, CsvOptions(), (), ()
        tables = list(TableFile(*source)()) if request.param == "in pieces" else [read_table(*source)[0]]
        columns = ([Text.of(cells) for cells in table.data] for table in tables)
        return [
            row for texts in columns for row in zip(*(x.values.take(x.codes).to_pylist() for x in texts), strict=True)
        ]

    return rows


UNTIDY = {
    "a repeated header": HEADER + START + HEADER + END,
    "joined files with byte-order marks": f"\ufeff{HEADER}{START}\ufeff{HEADER}{END}",
    "joined gzip files": gzip.compress((HEADER + START).encode()) + gzip.compress((HEADER + END).encode()),
    "joined files of two systems": HEADER + START + (HEADER + END).replace("\n", "\r\n"),
    "Windows, then Unix": (HEADER + START).replace("\n", "\r\n") + END,
    "an old Mac": (HEADER + START + END).replace("\n", "\r"),
    "blank lines": f"{HEADER}{START}\n \t\n{END}\n\n",
    "spaces with no line end": f"{HEADER}{START}{END}   ",
    "empty cells": f'{HEADER}{START},,\n"","",""\n , ,\n{END},\n',
    "an end-of-file mark": f"{HEADER}{START}{END}\x1a",
    "Windows-1252": (HEADER + START + END).encode("cp1252"),
    **{name: f"\ufeff{HEADER}{START}{END}".encode(name) for name in ("utf-16-le", "utf-16-be", "utf-32-be")},
}


@pytest.mark.parametrize("way", UNTIDY)
def test_the_clean_up_does_not_depend_on_the_size(read, way):
    assert read(UNTIDY[way]) == [tuple(line.strip().split(",")) for line in LINES]


def test_a_leading_zero_late_in_a_file_keeps_its_spelling(read):
    assert read(HEADER + START + END + "007,pipe,1\n")[-1] == ("007", "pipe", "1")


@pytest.mark.parametrize("late", [["2.5", "2.50"], ["1e2", "100"], [str(2**60), str(2**60 + 1)]])
def test_codes_late_in_a_file_keep_their_spelling(read, late):
    cells = ["4", "5", "6"] * 400 + late * 2
    assert [row[0] for row in read("release,item\n" + "".join(f"{cell},pipe\n" for cell in cells))] == cells


@pytest.mark.parametrize("row", ["n/a,pipe,1,2\n", "?,pipe,\\N,-\n", "1.5,pipe,unknown,2\n"])
def test_swallowed_rows_may_have_gaps_and_stray_words(read, row):
    start = "size,item,sold,left\n" + "1.5,pipe,0,3\n" * 1200
    with pytest.warns(UserWarning, match="line 1,202: a quoted cell runs on to line 1,212"):
        read(start + '1.5,"wide pipe,0,3\n' + row * 9 + '2.5,pipe of 3",1,3\n')


@pytest.mark.parametrize(("first", "last"), [(3, 4), (20, 280), (260, 299)])
def test_stray_quotes_that_swallow_rows_are_named_with_their_lines(read, first, last):
    lines = LINES.copy()
    lines[first], lines[last] = '1.5,"wide pipe,0\n', '2.5,pipe of 3",1\n'
    with pytest.warns(UserWarning, match=f"line {first + 2}: a quoted cell runs on to line {last + 2}"):
        assert len(read(HEADER + "".join(lines))) == 300 - (last - first)


def test_a_quote_that_never_closes_is_an_error_with_its_line(read):
    with pytest.warns(UserWarning, match="line 252"), pytest.raises(hl.HotloopError, match="Line: 252"):
        read(f'{HEADER}{START}1.5,"wide pipe,0\n{END}')


@pytest.mark.parametrize(
    "cell",
    ["12 High St,\nLeeds, UK", 'a 3" pipe\n\nbent', "word " * 40_000, "a, b\n" * 40_000, "a();\n" * 40_000],
    ids=range(5),
)
@pytest.mark.parametrize("row", [0, 280])
def test_a_valid_cell_of_many_lines_or_200_kb_is_read(read, cell, row, monkeypatch):
    if row == 0 and len(cell) > 1000:  # the start of a real file is longer than any row
        monkeypatch.setattr(csv_reader, "_START_BYTES", 202_000)
    quoted = cell.replace('"', '""')
    rows = read(HEADER + "".join([*LINES[:row], f'7.5,"{quoted}",1\n', *LINES[row:]]))
    assert (len(rows), rows[row]) == (301, ("7.5", cell.strip(), "1"))


def run_reader(folder, before="", **options):
    """Reads a file in a new process, whose temporary folder is `folder / "tmp"`."""
    (folder / "rows.csv").write_text(HEADER + START * 20)
    (folder / "tmp").mkdir()
    program = (
        f"from hotloop.tables.files import csv_reader as r\n{before}\nr.read_csv('rows.csv', r.CsvOptions(), (), ())"
    )
    environment = os.environ | {"TMPDIR": str(folder / "tmp"), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-B", "-c", program]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, **options)


@pytest.mark.parametrize("room", [0, 4096])
def test_a_full_temporary_disk_is_not_blamed_on_the_file(tmp_path, room):
    done = run_reader(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    error = done.stderr.splitlines()[-1]
    assert "Cannot keep a tidied copy of rows.csv in" in error
    assert "Set TMPDIR" in error
    assert not list((tmp_path / "tmp").iterdir())


def test_a_signal_leaves_no_tidied_copy(tmp_path):
    done = run_reader(tmp_path, "import signal\nr._scan = lambda *_: signal.raise_signal(signal.SIGTERM)")
    assert done.returncode == -signal.SIGTERM
    assert not list((tmp_path / "tmp").iterdir())
