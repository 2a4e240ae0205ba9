"""Workbooks and JSON as tables, and predictions that can be joined back."""

# ruff: noqa: F811

import datetime
import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import hotloop as hl
from hotloop.tables import large_tables
from hotloop.tables.commands import predicting
from tests.support.tables import customers, hotloop, numbers  # noqa: F401

TRAIN = ("--target", "churned", "--hidden", 16, "--epochs", 3, "--out", "model", "--json")
FRAME = customers()[0].assign(churned=customers()[1])
ROWS = [[None if pd.isna(cell) else cell for cell in row] for row in FRAME.astype(object).to_numpy().tolist()]
LINES = FRAME.assign(day=FRAME.day.dt.strftime("%Y-%m-%d")).to_json(orient="records", lines=True, force_ascii=False)
RECORDS = list(map(json.loads, LINES.splitlines()))
_OF_CSV = []


def workbook(path="rows.xlsx", **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def scores(hotloop, path, *flags):
    result = hotloop("train", path, *TRAIN, *flags)
    return result["rows"], result["columns"], result["test"]


def scores_of_csv(hotloop):
    """They are the same for every test, so they are found once."""
    if not _OF_CSV:
        _OF_CSV.extend(scores(hotloop, "customers.csv"))
    return tuple(_OF_CSV)


@pytest.fixture(params=["whole", "pieces"])
def either_way(request, monkeypatch):
    if request.param == "pieces":
        monkeypatch.setattr(predicting, "_MOST_BYTES_AT_ONCE", -1)
        monkeypatch.setattr(large_tables, "PIECE_CELLS", 2100)


SHEETS = {
    "clean": [list(FRAME), *ROWS],
    "a title and empty rows": [["Customers, 2024"], [], list(FRAME), *ROWS[:50], [], [" "], *ROWS[50:]],
    "a repeated header": [list(FRAME), *ROWS[:50], list(FRAME), *ROWS[50:]],
    "margins": [[], [], *([None, None, *row] for row in [list(FRAME), *ROWS])],
    "marks": [list(FRAME), *(["n/a" if cell is None else cell for cell in row] for row in ROWS)],
    "errors": [list(FRAME), *(["#DIV/0!" if cell is None else cell for cell in row] for row in ROWS)],
    "numbers as text": [list(FRAME), *([None if cell is None else str(cell) for cell in row] for row in ROWS)],
    "some numbers as text": [list(FRAME), *([row[0], str(row[1]), *row[2:]] for row in ROWS[:9]), *ROWS[9:]],
}


@pytest.mark.parametrize("name", SHEETS)
def test_a_workbook_gives_the_metrics_of_its_csv(hotloop, name):
    assert scores(hotloop, workbook(data=SHEETS[name])) == scores_of_csv(hotloop)


def test_the_sheet_is_named_and_can_be_chosen(hotloop):
    expected = scores_of_csv(hotloop)
    others = [list(FRAME), *ROWS[:100]]
    path = workbook(
        hidden=others,
        empty=[],
        notes=[["Exported"], ["today"]],
        early=others,
        all=[[], ["one", "two", *"abcde"], *SHEETS["clean"]],
    )
    assert scores(hotloop, path)[0] == 100
    assert "sheet 'early' (--sheet chooses among 5 sheets), a header" in hotloop.err
    assert scores(hotloop, path, "--sheet", "all", "--skip-lines", 2) == expected
    assert hotloop("evaluate", "model", path, "--sheet", "all", "--json") == hl.load("model").evaluate(
        FRAME, FRAME.churned
    )
    assert "has no sheet 'late'. It has 'hidden', 'empty'" in hotloop(
        "train", path, *TRAIN, "--sheet", "late", status=2
    )
    assert "has no rows" in hotloop("train", path, *TRAIN, "--sheet", "empty", status=2)


def test_typed_numbers_have_no_decimal_mark(hotloop):
    X, y = numbers()
    frame = pd.DataFrame(X.round(3) + 500, columns=list("abcd")).assign(churned=y)
    frame.to_csv("commas.csv", sep=";", decimal=",", index=False)
    hotloop("train", "commas.csv", *TRAIN)
    later = pd.DataFrame({name: [499.125, 500.375, np.nan] for name in "abc"} | {"d": 500.625})
    later.to_json("later.jsonl", orient="records", lines=True)
    model = hl.load("model")
    with pytest.warns(UserWarning):
        expected = model.predict(later)
        np.testing.assert_array_equal(model.predict(later.to_dict("records")), expected)
    for path in ("later.jsonl", workbook(data=[list(later), *later.astype(object).fillna("NA").to_numpy().tolist()])):
        hotloop("predict", "model", path, "--out", "out.csv")
        np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected, atol=1e-12)


JSON_FILES = {
    "lines": LINES.encode(),
    "gzipped": gzip.compress(LINES.encode()),
    "from Windows": (LINES + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "a list": json.dumps(RECORDS).encode(),
    "an indented list": json.dumps(RECORDS, indent=2).encode(),
}


@pytest.mark.parametrize("name", JSON_FILES)
def test_json_gives_the_metrics_of_its_csv(hotloop, name):
    Path("rows.data").write_bytes(JSON_FILES[name])
    assert scores(hotloop, "rows.data") == scores_of_csv(hotloop)


def test_a_key_that_an_object_lacks_is_missing_and_columns_are_in_order_of_coming(hotloop):
    rows = [{key: value for key, value in row.items() if value is not None} for row in RECORDS]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    assert list(rows[0]) != list(FRAME)
    assert scores(hotloop, "rows.jsonl") == scores(hotloop, "rows.csv")


def test_json_lines_that_are_too_large_are_streamed_as_their_csv_is(hotloop, monkeypatch):
    monkeypatch.setattr(large_tables, "PIECE_CELLS", 1)
    Path("rows.jsonl").write_text(LINES * 3, "utf-8")
    pd.concat([FRAME] * 3).to_csv("rows.csv", index=False)
    flags = ("--memory-budget", "10KB")
    assert scores(hotloop, "rows.jsonl", *flags) == scores(hotloop, "rows.csv", *flags)


def test_a_csv_file_may_start_with_an_object(hotloop):
    Path("rows.tsv").write_text("".join(f'{{"kind": {n % 3}}}\t{n % 7}\t{n % 2}\n' for n in range(30)))
    assert scores(hotloop, "rows.tsv", "--target", "last")[0] == 30


def test_a_file_that_is_no_table_says_why(hotloop):
    Path("cut.jsonl").write_text(LINES[:-20], "utf-8")
    Path("remark.jsonl").write_text("// exported today\n" + LINES, "utf-8")
    Path("list.jsonl").write_text(LINES + "[1, 2]\n", "utf-8")
    Path("half.jsonl").write_text(LINES + '{"city": "Oslo \\ud83d"}\n', "utf-8")
    Path("infinite.jsonl").write_text(LINES + '{"size": 1e999, "churned": "no"}\n' * 9, "utf-8")
    FRAME.drop(columns="day").to_json("columns.json")
    Path("wide.jsonl").write_text(json.dumps(dict.fromkeys(range(10_001), 1)))
    Path("cut.xlsx").write_bytes(Path(workbook(data=ROWS)).read_bytes()[:-200])
    with zipfile.ZipFile("rows.zip", "w") as archive:
        archive.write("customers.csv")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save("far.xlsx")
    for path, cause in {
        "cut.jsonl": "Line 240 of cut.jsonl is not JSON",
        "remark.jsonl": "Line 1 of remark.jsonl is not JSON",
        "list.jsonl": "Line 241 of list.jsonl must be an object",
        "half.jsonl": "half a character at the end of 'Oslo \\ud83d'",
        "infinite.jsonl": ", column 'size'",
        "columns.json": "orient='records'",
        "wide.jsonl": "the limit is 10,000",
        "cut.xlsx": "as an Excel workbook",
        "rows.zip": "If it is a zip archive, unpack it",
        "far.xlsx": "limit exceeded",
        workbook("header.xlsx", data=[list(FRAME)]): "no rows below its header",
    }.items():
        assert cause in hotloop("train", path, *TRAIN, status=2)
        assert ("below the header" in hotloop.err) <= path.endswith(".xlsx")


def test_kept_cells_are_as_written_and_stay_beside_their_rows(hotloop, either_way):
    hotloop("train", "customers.csv", *TRAIN)
    frame = pd.concat([FRAME] * 3, ignore_index=True)[:620]
    codes = [(f"{n:05}", f"{n}.50", f" {n} ", "NA", f"1e{n}", f'a,"{n}"', str(2**63 + n))[n % 7] for n in range(620)]
    frame = frame.assign(id=codes, size=frame["size"].map("{:.3f}".format))
    header, *lines = frame.to_csv(index=False).splitlines(keepends=True)
    Path("later.csv").write_text("".join(["Title\n", header, *lines[:9], ",,,,,,\n", header, *lines[9:]]), "utf-8")
    expected = hl.load("model").predict_proba(frame)[:, 1]
    for out in ("out.csv", "out.parquet"):
        hotloop("predict", "model", "later.csv", "--keep", "first", "--keep", "Size", "--keep", "id", "--out", out)
        written = pd.read_csv(out, dtype=str, keep_default_na=False) if out == "out.csv" else pd.read_parquet(out)
        assert list(written) == ["id", "size", "prediction", "probability_no", "probability_yes"]
        assert (written.id.tolist(), written["size"].tolist()) == (codes, frame["size"].tolist())
        np.testing.assert_allclose(written.probability_yes.astype(float), expected, atol=1e-6)


def test_kept_columns_of_parquet_keep_their_types(hotloop, either_way):
    hotloop("train", "customers.csv", *TRAIN)
    own = {
        "key": pa.array([2**60 + n if n else None for n in range(240)]),
        "seen": pa.array([datetime.datetime(2024, 1, 1)] * 240, pa.timestamp("ms", "Europe/Oslo")),
        "tags": pa.array([["a", "b"]] * 240),
        "note": pa.array(["=1+1"] * 240),
    }
    table = pa.table(pa.Table.from_pandas(FRAME).to_pydict() | own)
    pyarrow.parquet.write_table(table, "later.parquet", row_group_size=100)
    keep = [word for name in own for word in ("--keep", name)]
    hotloop("predict", "model", "later.parquet", *keep, "--out", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet").select(list(own)).equals(table.select(list(own)))
    hotloop("predict", "model", "later.parquet", *keep, "--out", "out.csv")
    row = pd.read_csv("out.csv", dtype=str).iloc[1]
    assert (row.key, row.tags, row.note) == (str(2**60 + 1), "['a', 'b']", "'=1+1")
    assert pd.Timestamp(row.seen) == pd.Timestamp("2024-01-01", tz="UTC")


def test_columns_are_kept_from_every_format(hotloop, either_way):
    hotloop("train", "customers.csv", *TRAIN)
    Path("rows.jsonl").write_text(LINES, "utf-8")
    results = []
    for path in ("customers.csv", "rows.jsonl", workbook(data=SHEETS["a title and empty rows"])):
        hotloop("predict", "model", path, "--keep", "id", "--keep", "city", "--out", "out.csv")
        results.append(pd.read_csv("out.csv"))
        pd.testing.assert_frame_equal(results[-1], results[0])
    pd.testing.assert_frame_equal(results[0][["id", "city"]], pd.read_csv("customers.csv")[["id", "city"]])

    X, y = numbers(rows=700)
    hl.MLPRegressor(max_iter=1, random_state=0).fit(X, y).save("model")
    np.save("rows.npy", X)
    hotloop("predict", "model", "rows.npy", "--keep", "last", "--out", "out.parquet")
    np.testing.assert_array_equal(pd.read_parquet("out.parquet").column4, X[:, -1])


def test_a_column_that_cannot_be_kept_leaves_the_earlier_file(hotloop):
    hotloop("train", "customers.csv", *TRAIN)
    FRAME.assign(prediction=1).to_csv("later.csv", index=False)
    Path("out.parquet").write_text("earlier")
    for name, cause in {"colour": "lacks the column 'colour'", "prediction": "have a column of that name"}.items():
        assert cause in hotloop("predict", "model", "later.csv", "--keep", name, "--out", "out.parquet", status=2)
    assert Path("out.parquet").read_text() == "earlier"
