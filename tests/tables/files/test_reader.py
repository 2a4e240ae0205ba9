"""However a table was saved, it gives the matrix of its clean form, or a message that names the cause."""

import gzip
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import hotloop as hl
from hotloop.tables.columns.column import Hints
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.files import csv_reader
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.tables.files.formats.parquet_file import parquet_table
from hotloop.tables.files.padding import without_padding
from hotloop.tables.files.reader import read_table
from hotloop.tables.frames import as_table
from hotloop.tables.table import Text
from tests.support.tables import KINDS, customers, numbers

FRAME = customers(60)[0]
CLEAN = FRAME.to_csv(index=False)


def prepared(table, missing=()):
    preparation = Preparation.learn(table, table, Hints(missing=missing), None, robust=True)
    return [column.kind for column in preparation.columns], preparation.apply(table)


@pytest.fixture
def read(tmp_path):
    def table(contents, **options):
        path = tmp_path / "it's a [table].csv"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return without_padding(read_table(path, CsvOptions(**options))[0])

    return table


def saved(**options):
    return FRAME.to_csv(index=False, **options)


WAYS = {
    "clean": CLEAN,
    "semicolons and decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "all quoted": saved(quoting=1),
    "a space after each comma": CLEAN.replace(",", ", "),
    "runs of spaces": saved(sep=" ", na_rep="NA").replace(" ", "   "),
    "Windows line ends": saved(lineterminator="\r\n"),
    "old Mac line ends": saved(lineterminator="\r"),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": saved(sep="\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "titles": "Customers of 2024\nExported by accounts, on Monday\n\n" + CLEAN,
    "empty rows and columns": ",,,,,,,\n" + CLEAN.replace("\n", ",,\n") + ",,,,,,,\n\n,,,,,,,\n",
    "no header": saved(header=False),
    "day-first dates": saved(date_format="%d/%m/%Y"),
    "month-first dates": saved(date_format="%m/%d/%Y"),
    "named months": saved(date_format="%d %b %Y"),
    "weekdays": saved(date_format="%A, %B %d, %Y"),
    "dates of SAS": saved(date_format="%d%b%Y:00:00:00"),
    **{f"the zone {zone}": saved(date_format=f"%Y-%m-%d 12:00 AM {zone}") for zone in ("PDT", "+0200 CEST", "GMT+1")},
    "currency marks": saved(float_format="R$ %.2f"),
    "an accent in two encodings": CLEAN.replace("ö", "o\N{COMBINING DIAERESIS}", 1),
    "Parquet": FRAME.to_parquet(),
    **{f"{mark} for missing": saved(na_rep=mark) for mark in ("NA", "?", "NULL", "#N/A", "nan")},
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_saving_gives_the_same_matrix(read, way):
    kinds, matrix = prepared(read(WAYS[way]))
    assert kinds == list(KINDS.values())
    np.testing.assert_array_equal(matrix, prepared(as_table(FRAME))[1])


@pytest.mark.parametrize("mark", [";", "|"])
@pytest.mark.parametrize("title", ["", "Customers of 2024\n"])
def test_a_mark_that_is_in_one_cell_of_every_row_is_no_delimiter(read, mark, title):
    table = read(title + FRAME.assign(tags=f"red{mark}large").to_csv(index=False))
    assert list(table.names) == [*FRAME, "tags"]


@pytest.mark.parametrize("above", ["", "size;count\n", "Sizes, and counts\nsize;count\n"])
def test_a_decimal_comma_in_every_row_is_none_either(read, above):
    table = read(above + "".join(f"{row},5;{row}\n" for row in range(20)))
    assert Text.of(table.column(1)).values.to_pylist()[:2] == ["0", "1"]


def test_a_numpy_file(tmp_path):
    np.save(tmp_path / "rows.npy", X := numbers()[0])
    table, _ = read_table(tmp_path / "rows.npy", CsvOptions())
    np.testing.assert_array_equal(prepared(table)[1], prepared(as_table(X))[1])


def test_a_mark_of_the_users_own(read):
    matrix = prepared(read(saved(sep=";", decimal=",", na_rep="-200,0")), missing=("-200",))[1]
    np.testing.assert_array_equal(matrix, prepared(as_table(FRAME))[1])


@pytest.mark.parametrize("way", ["clean", "semicolons and decimal commas", "gzip", "titles", "? for missing"])
def test_a_large_file_is_read_as_a_small_one(read, monkeypatch, way):
    monkeypatch.setattr(csv_reader, "_START_BYTES", 1500)
    table = read(WAYS[way])
    assert table.column(1).dtype == np.float32
    np.testing.assert_allclose(prepared(table)[1], prepared(as_table(FRAME))[1], atol=1e-5)


def test_a_word_late_in_a_large_file_is_found(read, monkeypatch):
    monkeypatch.setattr(csv_reader, "_START_BYTES", 1500)
    with pytest.warns(UserWarning, match="'big' at row 61 below the header, column 'size'"):
        prepared(read(CLEAN + "61,big,3.5,Oslo,2023-05-05,main\n"))


def test_options_override_the_guesses(read):
    table = read(
        "x\n2020:Я\n1,500:д\n2,250:ж\n".encode("cp1251"), skip_lines=1, header=True, delimiter=":", encoding="cp1251"
    )
    assert table.names == ("2020", "Я")
    with pytest.raises(hl.HotloopError, match=r"'1,500'.*--decimal"):
        prepared(read("a;b\n1,500;x\n2,250;y\n"))
    for decimal, mean in ((",", 1.875), (".", 1875)):
        table = read("a;b\n1,500;x\n2,250;y\n", decimal=decimal)
        assert Preparation.learn(table, table, Hints(), None, robust=False).scaler.mean.tolist() == [mean]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows below its header"),
        (CLEAN + "61,2\n", "Line: 62"),
        (gzip.compress(CLEAN.encode())[:-40], "cut short"),
        (FRAME.to_parquet()[:-40], "as Parquet"),
        (b"PK\x03\x04rest", "Excel workbook"),
        (("1," * 10_000 + "1\n") * 3, "10,001 columns, and the limit is 10,000"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding, such as utf-16-le"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_says_why(read, contents, cause):
    with pytest.raises(hl.HotloopError, match=re.escape(cause)):
        read(contents)


def test_a_numpy_file_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    with pytest.raises(hl.HotloopError, match="array of numbers"):
        read_table(tmp_path / "objects.npy", CsvOptions())


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["°C", "€5", "é", "™®", "ÉÈ"])
def test_a_few_signs_do_not_mislead_the_encoding(read, word, encoding):
    assert read((f"a,{word}\n" + f"1,{word}\n" * 50).encode(encoding)).names == ("a", word)


def test_points_that_may_group_thousands_are_said_only_among_semicolons(read, recwarn):
    read("a\tb\n1.500\tx\n2.250\ty\n")
    read("a;b\n1.500;x\n0.250;y\n")
    read("a;b\n1.500;x\n850;y\n", decimal=",")
    assert not recwarn
    with pytest.warns(UserWarning, match=r"'1.500' the point may group thousands"):
        read("a;b\n1.500;x\n850;y\n")


@pytest.mark.parametrize("frequency", ["D", "W", "Q-MAR", "Y", "h"])
def test_periods_in_parquet_are_those_of_their_frame(tmp_path, frequency):
    frame = pd.DataFrame({"when": pd.PeriodIndex([*pd.period_range("2021-03", periods=3, freq=frequency), None])})
    frame.to_parquet(path := tmp_path / "rows.parquet")
    for table in (read_table(path, CsvOptions())[0], as_table(pyarrow.parquet.read_table(path)), as_table(frame)):
        text = table.column(0)
        assert text.values.take(text.codes).to_pylist() == [*map(str, frame.when[:3]), ""]


def test_periods_are_known_before_pandas_has_registered_their_type():
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    contents = pa.table([[612]], schema=pa.schema([pa.field("when", pa.int64(), metadata=metadata)]))
    assert parquet_table(contents, ("when",), legacy=False).column(0).values.to_pylist() == ["2021-01"]
    assert parquet_table(contents, ("when",), legacy=True).column(0).tolist() == [612]


def test_empty_rows_are_counted_where_they_move_others_up(tmp_path):
    (path := tmp_path / "rows.csv").write_text("a,b\n1,2\n,\n\n,\n3,4\n,\n")
    table, how = read_table(path, CsvOptions())
    assert (len(table), how) == (2, "utf-8, commas, a header, 2 empty rows skipped")


def test_skipping_more_lines_than_there_are(read):
    with pytest.raises(hl.HotloopError, match="no rows"):
        read(CLEAN, skip_lines=10**20)
