"""Each format gives the same cells, to a model and as kept columns."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from hotloop.tables.columns.column import Hints
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.kept_columns import KeptColumns
from hotloop.tables.files.reader import read_table

FIXTURES = Path(__file__).parent / "fixtures"
# What the fixtures hold, below a title. They were written with xlwt and odfpy.
CELLS = """\
id,size,day,seen,ok,city,took,at
1,2.5,2024-01-31,2024-01-31 10:30,True,Köln,26:00:00,09:30
2,,,2024-02-01 00:00,False,,0:05:00,00:00
3,7,1999-12-01,,True,007,,
"""


def kept(path, *wanted, rows=3, widths=()):
    (columns,) = KeptColumns(path, wanted, CsvOptions(), (), widths).beside([{"prediction": np.zeros(rows)}])
    return {name: cells.to_pylist() for name, cells in columns.items() if name != "prediction"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["cells.xls", "cells.ods"])
def test_the_older_and_the_open_workbook_give_the_inputs_of_their_csv(name, tmp_path):
    (tmp_path / "cells.csv").write_text(CELLS, "utf-8")
    (table, how), (csv, _) = (read_table(path, CsvOptions()) for path in (FIXTURES / name, tmp_path / "cells.csv"))
    own, expected = (Preparation.learn(each, each, Hints(), None, robust=True) for each in (table, csv))
    assert how == "sheet 'data', a header, 1 title row skipped"
    assert [column.kind for column in own.columns] == [column.kind for column in expected.columns]
    assert len(own.used) == 8
    np.testing.assert_array_equal(own.apply(table), expected.apply(csv))
    assert kept(FIXTURES / name, "day", "city") == {
        "day": ["2024-01-31", None, "1999-12-01"],
        "city": ["Köln", None, "007"],
    }


@pytest.mark.parametrize(
    ("text", "widths", "names"),
    [
        (",01,5,,\n,02,,,\n,03,7,,\n", (), ["column1", "column2"]),
        (",01,5,,\n,02,,,\n,03,7,,\n", (5,), ["column2", "column3"]),
        ("01,5\n02,\n03,7\n", (), ["column1", "column2"]),
        (",id,size,,\n,01,5,,\n,02,,,\n,03,7,,\n", (), ["id", "size"]),
    ],
)
def test_the_first_and_the_last_column_are_not_a_spreadsheets_empty_ones(tmp_path, text, widths, names):
    (tmp_path / "rows.csv").write_text(text)
    expected = dict(zip(names, [["01", "02", "03"], ["5", None, "7"]], strict=True))
    assert kept(tmp_path / "rows.csv", "first", "last", widths=widths) == expected
    assert kept(tmp_path / "rows.csv", *names, widths=widths) == expected


def test_a_workbooks_blank_column_is_passed_over_too(tmp_path):
    book = openpyxl.Workbook()
    for day in (1, 2, 3):
        book.active.append([" ", day, datetime.date(2024, 1, day)])
    book.save(tmp_path / "rows.xlsx")
    assert kept(tmp_path / "rows.xlsx", "first") == {"column1": ["1", "2", "3"]}


def test_kept_json_values_stay_json(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"a": {"b": [1, null]}}\n{"a": true}\n{"a": "007"}\n')
    assert kept(tmp_path / "rows.jsonl", "a") == {"a": ['{"b": [1, null]}', "true", "007"]}
