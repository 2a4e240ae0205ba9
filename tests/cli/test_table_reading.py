"""The commands read a later file as they read the one that they trained on, and keep each label's identity."""

# ruff: noqa: F811

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from hotloop.tables.commands import predicting
from hotloop.tables.files import csv_reader
from tests.support.tables import hotloop  # noqa: F401

QUICK = ("--target", "y", "--out", "model", "--hidden", 8, "--epochs", 2)
X = np.random.default_rng(0).normal(size=120).round(3)


def predicted(hotloop, contents, *options):
    Path("later.csv").write_text(contents)
    hotloop("predict", "model", "later.csv", "--out", "out.csv", *options)
    return pd.read_csv("out.csv", keep_default_na=False, dtype=str).iloc[:, -1].astype(float).to_numpy()


@pytest.fixture
def german_model(hotloop):
    rows = (f"{number % 9 + 1}.{number * 7:03};{number % 5},5;{number + 2}.000\n" for number in range(120))
    Path("rows.csv").write_text("km;litres;y\n" + "".join(rows))
    hotloop("train", "rows.csv", *QUICK)
    return hl.load("model")


@pytest.mark.parametrize("large", [False, True])
def test_a_file_that_does_not_show_its_decimal_mark_has_that_of_training(hotloop, german_model, large, monkeypatch):
    if large:
        monkeypatch.setattr(csv_reader, "_START_BYTES", 200)
        monkeypatch.setattr(predicting, "_MOST_BYTES_AT_ONCE", 200)
    rows = "km;litres;y\n" + "2.125;3;50.000\n7.250;1;90.000\n" * 20
    expected = german_model.predict([[2125, 3], [7250, 1]] * 20)
    np.testing.assert_allclose(predicted(hotloop, rows), expected, rtol=1e-6)
    assert "warning" not in hotloop.err
    error = np.abs(expected - [50_000, 90_000] * 20).mean()
    assert hotloop("evaluate", "model", "later.csv", "--json")["mae"] == pytest.approx(error, rel=1e-5)


def test_a_flag_describes_a_file_that_differs(hotloop, german_model):
    rows = 'km,litres\n"2,125",3.5\n'
    np.testing.assert_allclose(predicted(hotloop, rows, "--decimal", "."), german_model.predict([[2125, 3.5]]))
    assert "warning" not in hotloop.err
    predicted(hotloop, rows)
    assert "Pass --decimal" in hotloop.err


@pytest.mark.parametrize("word", ["NA", "null", "?"])
def test_a_label_that_looks_missing_is_kept_by_the_flag_that_the_message_names(hotloop, word):
    rows = pd.DataFrame({"x": X, "y": [word, "EU", "SA", None] * 30})
    rows.to_csv("rows.csv", index=False)
    assert hotloop("train", "rows.csv", *QUICK, "--json")["classes"] == ["EU", "SA"]
    assert f"skipped 60 rows with no target. If '{word}' is a value of its own, pass --not-missing" in hotloop.err
    result = hotloop("train", "rows.csv", *QUICK, "--not-missing", word, "--json")
    assert (result["rows"], set(result["classes"])) == (90, {word, "EU", "SA"})
    assert "skipped 30 rows" in hotloop("evaluate", "model", "rows.csv")
    rows.to_parquet("rows.parquet")
    assert hotloop("train", "rows.parquet", *QUICK, "--json")["classes"] == result["classes"]


def test_a_category_that_looks_missing_needs_its_flag_only_in_training(hotloop):
    pd.DataFrame({"country": ["NA", "DE", None] * 40, "y": X}).to_csv("rows.csv", index=False)
    assert "pass --not-missing NA" in hotloop("train", "rows.csv", *QUICK)
    assert "warning" not in hotloop("train", "rows.csv", *QUICK, "--not-missing", "NA")
    expected = hl.load("model").predict(pd.DataFrame({"country": ["NA", None]}))
    assert expected[0] != expected[1]
    np.testing.assert_allclose(predicted(hotloop, "row,country\n1,NA\n2,\n"), expected)


@pytest.mark.parametrize(
    "labels",
    [[f"{number:03}" for number in range(1, 31)], ["2.1", "2.10", "2.5"], [str(2**62 + n) for n in range(3)]],
    ids=["leading zeros", "two spellings", "19 digits"],
)
def test_labels_that_resemble_numbers_come_back_as_they_were_written(hotloop, labels):
    pd.DataFrame({"x": X, "y": [None, *np.resize(labels, 119)]}).to_csv("rows.csv", index=False)
    assert hotloop("train", "rows.csv", *QUICK, "--json")["classes"] == labels
    hotloop("predict", "model", "rows.csv", "--out", "out.csv")
    assert set(pd.read_csv("out.csv", dtype=str).prediction) <= set(labels)


def test_long_labels_in_parquet_stay_apart_beside_a_gap(hotloop):
    labels = [2**62 + number for number in range(3)]
    pd.DataFrame({"x": X, "y": pd.array([*labels, None] * 30, "Int64")}).to_parquet("rows.parquet")
    assert list(map(int, hotloop("train", "rows.parquet", *QUICK, "--json")["classes"])) == labels


def test_a_target_of_durations_is_learned_in_seconds(hotloop):
    pd.DataFrame({"x": X, "y": [f"{20 + number % 9}:{number % 60:02}:00" for number in range(120)]}).to_csv(
        "rows.csv", index=False
    )
    assert hotloop("train", "rows.csv", *QUICK, "--json")["task"] == "regression"
    assert 20 * 3600 < predicted(hotloop, "x\n0.5\n")[0] < 29 * 3600


def test_a_wild_target_is_named_with_its_row(hotloop):
    pd.DataFrame({"x": X, "y": np.where(np.arange(120) == 63, -9999, X)}).to_csv("rows.csv", index=False)
    assert "the target at row 64 below the header, column 'y' is -9999" in hotloop("train", "rows.csv", *QUICK)
    assert "warning" not in hotloop("train", "rows.csv", *QUICK, "--missing=-9999")


def test_points_among_semicolons_are_named_unless_training_had_decimal_commas(hotloop):
    pd.DataFrame({"km": np.arange(120) * 731 + 1000, "seats": X, "y": X}).to_parquet("rows.parquet")
    hotloop("train", "rows.parquet", *QUICK)
    predicted(hotloop, "km;seats\n12.750;1\n")
    assert "in '12.750' the point may group thousands" in hotloop.err


def test_a_flag_gives_the_decimal_mark_of_durations(hotloop):
    Path("rows.csv").write_text("run;y\n" + "".join(f"{n % 7 + 1},{n:03} hours;{n}\n" for n in range(120)))
    for mark, most in ((",", 8), (".", 8000)):
        assert "warning" not in hotloop("train", "rows.csv", *QUICK, "--decimal", mark)
        assert most / 2 < hl.load("model").fitted_.preparation.columns[0].high / 3600 < most


@pytest.mark.parametrize(
    ("values", "task", "other"), [(30, "classification", "regression"), (60, "regression", "classification")]
)
def test_the_task_of_a_target_with_leading_zeros_is_named_with_its_flag(hotloop, values, task, other):
    pd.DataFrame({"x": X, "y": [f"{number % values:03}" for number in range(120)]}).to_csv("rows.csv", index=False)
    assert hotloop("train", "rows.csv", *QUICK, "--json")["task"] == task
    assert f"taken to be {task}. If that is wrong, pass --task {other}." in hotloop.err
    assert "leading zeros" not in hotloop("train", "rows.csv", *QUICK, "--task", other)
