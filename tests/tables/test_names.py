"""Columns are matched by their names, of whatever type."""

# ruff: noqa: F811

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from tests.support.tables import QUICK, hotloop, numbers  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MATRIX, Y = numbers(columns=3)
NAMES = {
    "years": [1990, 2000, 2010],
    "positions": [0, 1, 2],
    "wavelengths": [400.5, 410.0, 419.5],
    "mixed": ["age", 7, 2.5],
    "dates": pd.date_range("2024-01-01", periods=3),
    "levels": pd.MultiIndex.from_tuples([("a", "min"), ("a", "max"), ("b", "min")]),
}


@pytest.mark.parametrize("names", NAMES)
def test_a_saved_model_finds_its_columns_in_any_order(names, tmp_path):
    X = pd.DataFrame(MATRIX, columns=NAMES[names])
    hl.MLPRegressor(**QUICK).fit(X, Y).save(tmp_path / "model")
    model = hl.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(X.iloc[:, [2, 0, 1]]), model.predict(MATRIX))


@pytest.mark.parametrize("names", ["years", "positions", "wavelengths", "mixed", "dates"])
def test_a_file_with_those_names_is_matched_too(hotloop, names):
    X = pd.DataFrame(MATRIX, columns=NAMES[names])
    model = hl.MLPRegressor(**QUICK).fit(X, Y)
    model.save("model")
    X.iloc[:, [2, 0, 1]].to_csv("rows.csv", index=False)
    hotloop("predict", "model", "rows.csv", "--out", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, model.predict(X))


@pytest.mark.parametrize(("first", "rows", "flag"), [("0,1", 40, "--no-header"), ("1,0", 41, "--header")])
def test_a_first_line_that_may_be_names_or_values_is_named(hotloop, first, rows, flag):
    X = pd.DataFrame([[0, 0], [0, 1], [1, 0], [1, 1]] * 10)
    hl.MLPRegressor(**QUICK).fit(X, Y[:40]).save("model")
    Path("rows.csv").write_text(f"{first}\n{X.to_csv(index=False, header=False)}")
    with warnings.catch_warnings(action="default"):
        assert f"If that is wrong, pass {flag}." in hotloop("predict", "model", "rows.csv", "--out", "out.csv")
    assert len(pd.read_csv("out.csv")) == rows


def test_a_file_whose_names_are_whole_numbers_need_not_have_the_target(hotloop):
    X = pd.DataFrame(MATRIX, columns=NAMES["years"])
    X.assign(y=Y).to_csv("rows.csv", index=False)
    hotloop("train", "rows.csv", "--target", "y", "--out", "model", "--epochs", 1, "--hidden", 4)
    X.to_csv("rows.csv", index=False)
    hotloop("predict", "model", "rows.csv", "--out", "out.csv")
    assert len(pd.read_csv("out.csv")) == len(X)


def test_a_model_of_a_file_finds_whole_numbers_as_names_in_a_frame(hotloop):
    X = pd.DataFrame(MATRIX, columns=NAMES["years"])
    X.assign(y=Y).to_csv("rows.csv", index=False)
    hotloop("train", "rows.csv", "--target", "y", "--out", "model", "--epochs", 1, "--hidden", 4)
    model = hl.load("model")
    np.testing.assert_array_equal(model.predict(X.iloc[:, ::-1]), model.predict(MATRIX))


@pytest.mark.parametrize("key", [2000, "2000", 1])
def test_a_type_is_given_by_such_a_name_or_by_position(key):
    model = hl.MLPRegressor(**QUICK, column_types={key: "ignored"}).fit(pd.DataFrame(MATRIX, columns=NAMES["years"]), Y)
    assert list(model.columns_.values()) == ["number", "ignored", "number"]


def test_other_whole_numbers_are_matched_by_position_with_a_warning():
    model = hl.MLPRegressor(**QUICK).fit(pd.DataFrame(MATRIX, columns=NAMES["years"]), Y)
    with pytest.warns(UserWarning, match="training had '1990', '2000', '2010'. They are matched by position"):
        np.testing.assert_array_equal(
            model.predict(pd.DataFrame(MATRIX, columns=[2000, 2010, 2020])), model.predict(MATRIX)
        )
