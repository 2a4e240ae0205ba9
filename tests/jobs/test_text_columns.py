"""Columns of text come out of a table file as they were written."""

import csv

import pyarrow as pa
import pyarrow.parquet
import pytest

from hotloop.errors import InputError
from hotloop.jobs import text_columns
from hotloop.jobs.text_columns import read_text_columns, text_column_pieces
from hotloop.tables import large_tables
from hotloop.tables.files.csv_reader import CsvOptions

TEXTS = ['He said "no", twice.', "two\nlines", "", "NA", "007", "Ünï 猫; x"] * 100
IDS = [str(number) for number in range(len(TEXTS))]


def silent(message):
    pass


@pytest.fixture(params=["csv", "parquet"])
def path(request, tmp_path):
    path = tmp_path / f"rows.{request.param}"
    if request.param == "parquet":
        pyarrow.parquet.write_table(pa.table({"id": range(len(TEXTS)), "text": [x or None for x in TEXTS]}), path)
        return path
    with open(path, "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("id", "text"), *zip(IDS, TEXTS, strict=True)])
    return path


def test_whole(path):
    assert read_text_columns(path, ["text", "first"], CsvOptions(), silent) == [TEXTS, IDS]


def test_in_pieces(path, monkeypatch):
    monkeypatch.setattr(text_columns, "_MOST_BYTES_AT_ONCE", 0)
    monkeypatch.setattr(large_tables, "PIECE_CELLS", 1)
    pieces = [texts for (texts,) in text_column_pieces(path, ["text"], CsvOptions(), silent)]
    assert len(pieces) > 1
    assert [text for piece in pieces for text in piece] == TEXTS


def test_a_column_that_is_not_there(path):
    with pytest.raises(InputError, match=r"lacks the column 'body'\. It has 'id', 'text'"):
        read_text_columns(path, ["body"], CsvOptions(), silent)


@pytest.mark.parametrize(
    ("contents", "texts"),
    [
        ("text\ngood film\nbad plot\nfine cast\n", ["good film", "bad plot", "fine cast"]),
        ('text\nno, thanks\nyes, please\n"well, ""maybe"""\n', ["no, thanks", "yes, please", 'well, "maybe"']),
        ("Text\nid;text\n1;a, b\n2;c, d\n", ["a, b", "c, d"]),
    ],
)
def test_the_spaces_and_commas_of_sentences_part_no_cells(contents, texts, tmp_path):
    (tmp_path / "rows.csv").write_text(contents)
    assert read_text_columns(tmp_path / "rows.csv", ["text"], CsvOptions(), silent) == [texts]


def test_a_text_of_two_lines_is_no_pair_of_rows(tmp_path, recwarn):
    def warnings_of(rows):
        (tmp_path / "rows.csv").write_text("text,label\n" + "so good,up\n" * 9 + rows)
        read_text_columns(tmp_path / "rows.csv", ["text"], CsvOptions(), silent)
        return [str(each.message) for each in recwarn]

    assert warnings_of('"well, it is\nso bad",down\n') == []
    assert "2 lines that look like rows" in warnings_of('"so bad,down\nso good",up\n')[0]
