"""Files of sentence pairs, as people save them."""

import csv
import gzip
import io
import sys

import pytest

from hotloop.errors import FileError, InputError
from hotloop.text.files import arriving_lines, read_lines, read_pairs
from tests.support.text import Trickle

PAIRS = [("Ein Hund läuft.", "A dog runs."), ('Er ruft: "Größer!"', 'He calls, "Bigger!"'), ("Ja, gut.", "Yes, fine.")]
CLEAN = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def from_a_spreadsheet(quoting):
    text = io.StringIO()
    csv.writer(text, "excel-tab", quoting=quoting).writerows(PAIRS)
    return text.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(contents, name="pairs.tsv"):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return tmp_path / name

    return save


def filled(pairs):
    return [(x.strip(), y.strip()) for x, y in zip(pairs.sources, pairs.targets, strict=True) if (x + y).strip()]


FORMS = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "joined files, each with a mark": "".join(f"\ufeff{x}" for x in from_a_spreadsheet(csv.QUOTE_ALL).splitlines(True)),
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n \n\t\t\n"),
    "empty columns": CLEAN.replace("\n", "\t\t\n"),
    "spaces around the tab": CLEAN.replace("\t", " \t "),
    "quoted where needed": from_a_spreadsheet(csv.QUOTE_MINIMAL),
    "quoted everywhere": from_a_spreadsheet(csv.QUOTE_ALL),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_same_pairs(text, saved):
    assert filled(read_pairs(saved(text))) == PAIRS
    assert filled(read_pairs(saved(gzip.compress(text.encode()), "pairs.tsv.gz"))) == PAIRS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_another_encoding_is_asked_for_and_then_read(encoding, saved):
    path = saved(CLEAN.encode(encoding))
    with pytest.raises(InputError, match=r"not utf-8 text.*--encoding"):
        read_pairs(path)
    assert filled(read_pairs(path, encoding=encoding)) == PAIRS


@pytest.mark.parametrize("names", ["de\ten", "Source\tTarget", "German\tEnglish", "source_text\ttarget_text"])
def test_a_header_is_recognized_and_said(names, saved):
    path = saved(f"{names}\n{CLEAN}")
    with pytest.warns(UserWarning, match="Line 1 .* is taken for a header"):
        pairs = read_pairs(path)
    assert filled(pairs) == PAIRS
    assert pairs.sources[1] == PAIRS[0][0]
    assert len(filled(read_pairs(path, header=False))) == 4


def test_a_header_is_recognized_below_a_title(saved):
    with pytest.warns(UserWarning, match="Line 3 .* is taken for a header"):
        pairs = read_pairs(saved(f"My sentences\t\n\t\nGerman\tEnglish\n{CLEAN}"))
    assert filled(pairs) == [("My sentences", ""), *PAIRS]


def test_any_first_line_is_a_header_on_request(saved):
    assert filled(read_pairs(saved(CLEAN), header=True)) == PAIRS[1:]


@pytest.mark.parametrize("first", [('"Hallo."', '"Hello."'), ('"Halb', 'Half"'), ('"Ja", sagt er, "ja"', "Yes")])
def test_the_texts_own_quotes_stay(first, saved):
    assert filled(read_pairs(saved("\t".join(first) + "\nNein\tNo\n"))) == [first, ("Nein", "No")]


def test_cells_that_were_quoted_for_a_semicolon_lose_their_quotes(saved):
    assert filled(read_pairs(saved('"Ja; gut"\t"Yes; fine"\nNein\tNo\n'))) == [("Ja; gut", "Yes; fine"), ("Nein", "No")]


def one_column(cells):
    text = io.StringIO()
    csv.writer(text).writerows([cell] for cell in cells)
    return text.getvalue()


@pytest.mark.filterwarnings("error")
def test_csv_files_of_one_column_give_the_same_pairs(saved):
    sources, targets = map(one_column, zip(*PAIRS, strict=True))
    assert filled(read_pairs(saved(sources, "de.csv"), saved(targets, "en.CSV"))) == PAIRS


def test_a_spreadsheets_quotes_in_a_file_of_another_name_stay_with_a_warning(saved):
    sources, targets = map(one_column, zip(*PAIRS, strict=True))
    with pytest.warns(UserWarning, match=r"lines of .*de\.txt are taken for part of the text.*\.csv"):
        assert read_pairs(saved(sources, "de.txt"), saved(targets, "en.csv")).sources[-1] == '"Ja, gut."'


def test_only_a_line_end_ends_a_line(saved):
    lines = ["a\u2028b", "c\x85d\x0ce", "", "f\rg"]
    assert read_lines(saved("\n".join(lines))) == lines


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN + "\nnur eins\n", r"Line 5 of .*pairs\.tsv has no tab: 'nur eins'"),
        (CLEAN + "a\tb\tc\n", "Line 4 .* has 2 tabs"),
        (CLEAN.replace("\t", ";"), "Line 1 .* has no tab"),
        ("My sentences\n" + CLEAN, "Line 1 .* has no tab: 'My sentences'"),
        (CLEAN.encode() + b"caf\xe9\tcafe\n", "not utf-8 text, at line 4"),
        ("a\tb\n".encode("utf-16-le"), "zero bytes"),
    ],
)
def test_a_wrong_line_is_reported_with_its_number(contents, message, saved):
    with pytest.raises(InputError, match=message):
        read_pairs(saved(contents))


def test_two_files_are_matched_by_line_and_may_hold_tabs(saved):
    pairs = read_pairs(saved("a\tb\n\nc\n", "de"), saved("x\r\n\r\ny", "en"))
    assert (pairs.sources, pairs.targets) == (["a\tb", "", "c"], ["x", "", "y"])


def test_two_files_of_different_lengths_are_refused_with_both_counts(saved):
    with pytest.raises(InputError, match=r"de has 3 lines and .*en has 2\."):
        read_pairs(saved("a\nb\nc\n", "de"), saved("x\ny\n", "en"))


def test_a_file_that_cannot_be_read_is_named(saved, tmp_path):
    for path in (
        tmp_path / "absent",
        tmp_path,
        saved(CLEAN, "plain.gz"),
        saved(gzip.compress(b"a" * 99)[:15], "cut.gz"),
    ):
        with pytest.raises(FileError, match=f"Cannot read .*{path.name}"):
            read_lines(path)
    with pytest.raises(InputError, match="'klingon' is not a text encoding"):
        read_lines(saved(CLEAN), "klingon")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_pipe_gives_the_lines_of_a_file_wherever_its_bytes_are_divided(text, encoding, saved, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Trickle(text.encode(encoding))))
    assert read_lines(None, encoding) == read_lines(saved(text))


def test_a_file_is_one_part_and_a_pipes_lines_come_before_its_error(saved, monkeypatch):
    assert list(arriving_lines(saved("one\ntwo\nthree"))) == [["one", "two", "three"]]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Trickle(b"one\ntwo\nthr\xe9e\n")))
    parts = arriving_lines(None)
    assert [next(parts), next(parts)] == [["one"], ["two"]]
    with pytest.raises(InputError, match="Standard input is not utf-8 text, at line 3"):
        next(parts)


def test_the_warning_of_a_header_says_which_way_it_translates(saved):
    with pytest.warns(UserWarning, match="column 'target' is translated into column 'source'"):
        assert filled(read_pairs(saved("target\tsource\n" + CLEAN))) == PAIRS
