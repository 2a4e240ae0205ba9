"""Cells far from the rest: in training they do not erase their column, and at prediction they are named."""

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from tests.support.columns import learned, prepared, warnings_of
from tests.support.tables import QUICK

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GENERATOR = np.random.default_rng(0)
TAME = {
    "normal": GENERATOR.normal(20, 3, 600),
    "mostly zeros": np.where(GENERATOR.random(600) < 0.06, GENERATOR.uniform(5, 50, 600), 0),
    "rare flags": (GENERATOR.random(600) < 0.07) * 1.0,
    "ratings": GENERATOR.integers(1, 6, 600) * 1.0,
}
WILD = {
    "one outlier": {5: 1e9},
    "one at each end": {5: 1e7, 9: -1e7},
    "a few of any size": {5: 99_999, 9: 3e6, 30: 4e8, 44: 1e12},
    "a code in a sixth": dict.fromkeys(range(0, 600, 6), -9999),
    "two codes far apart": dict.fromkeys(range(0, 600, 12), -999) | dict.fromkeys(range(1, 600, 12), -9999),
    "two codes": dict.fromkeys(range(0, 600, 12), 9998) | dict.fromkeys(range(1, 600, 12), 9999),
}


@pytest.mark.parametrize("robust", [True, False])
@pytest.mark.parametrize("wild", WILD)
@pytest.mark.parametrize("tame", TAME)
def test_the_other_cells_keep_their_spread(tame, wild, robust):
    cells, rows = TAME[tame].copy(), list(WILD[wild])
    cells[rows] = list(WILD[wild].values())
    matrix = prepared(learned(cells, robust=robust), cells)[:, 0]
    assert 0.9 < np.delete(matrix, rows).std() < 1.3
    assert np.abs(matrix).max() < 40
    assert (np.diff(matrix[np.argsort(cells)]) >= 0).all()


@pytest.mark.parametrize(
    "cells",
    [
        *TAME.values(),
        GENERATOR.lognormal(0, 1.5, 600),
        np.repeat([0, 5, 100, 250, 500], [60, 15, 10, 10, 5]),
        np.repeat([0, 1.551, 1.55098, 3.102, 3.10196], [64, 8, 2, 20, 6]),
    ],
)
def test_an_ordinary_column_has_no_wild_cells(cells):
    assert learned(cells).scaler.bounds is None


def test_a_date_that_stands_for_never_does_not_erase_the_trend():
    days = pd.date_range("2022-01-01", periods=120, freq="3D").strftime("%Y-%m-%d").tolist()
    cells = days + ["9999-12-31"] * 24
    assert prepared(learned(cells), days)[:, 0].std() == pytest.approx(1, abs=0.1)


def test_a_model_learns_from_a_column_with_a_code():
    X = np.random.default_rng(1).uniform(30, 40, (600, 2))
    y = X[:, 0].copy()
    X[:450:6, 0] = -9999
    model = hl.MLPRegressor((32,), max_iter=30, learning_rate_init=0.02, random_state=0).fit(X[:450], y[:450])
    assert model.score(X[450:], y[450:]) > 0.95


@pytest.mark.parametrize("wild", [1e8, -9999])
def test_a_wild_target_is_named_with_its_row(wild):
    X, y = TAME["ratings"][:150, None], TAME["normal"][:150].copy()
    hl.MLPRegressor(**QUICK).fit(X, y)
    y[[41, 77]] = wild
    with pytest.warns(UserWarning, match=r"y at row 41, .*like 1 more, far from the other targets"):
        hl.MLPRegressor(**QUICK).fit(X, y)


@pytest.mark.parametrize("codes", [[66, 88, 0, 0, 0, 0, 0, 0], [-9999, -9999, 0, 0, 0]], ids=["two", "two fifths"])
def test_codes_in_a_target_are_named(codes):
    y = np.where(np.resize(codes, 150), np.resize(codes, 150), TAME["ratings"][:150])
    with pytest.warns(UserWarning, match="y at row 0, .*which lie from 1 to 5"):
        hl.MLPRegressor(**QUICK).fit(TAME["normal"][:150, None], y)


DAYS = pd.Series(pd.date_range("2023-01-01", periods=100, freq="4D"))
GRAMS = np.linspace(2500, 4500, 100)


@pytest.mark.parametrize(
    ("training", "later", "fact"),
    [
        (GRAMS, GRAMS / 1000, "has 2.5, where training had 2500 to 4500"),
        (GRAMS / 1000, GRAMS, "has 4500, where training had 2.5 to 4.5"),
        (GRAMS, [*GRAMS, -99_999], "has -99999"),
        ([*GRAMS, -1e9], GRAMS * 10, "has 45000"),
        (GRAMS / 100, GRAMS / 100 * 1.8 + 32, "has 113"),
        (DAYS, DAYS - pd.DateOffset(years=100), "has 1923-01-01, where training had 2023-01-01 to 2024-02-01"),
        (DAYS, ["2023-06-01", "2203-06-01"], "has 2203-06-01"),
    ],
)
def test_values_far_outside_those_of_training_get_one_warning(training, later, fact):
    preparation = learned(training)
    prepared(preparation, training)
    with warnings_of() as said:
        prepared(preparation, later)
    assert len(said) == 1
    assert f"column 'it' {fact}" in said[0]


def test_values_a_little_outside_get_none():
    prepared(learned(GRAMS), [2000, 5500])
    prepared(learned(DAYS), DAYS + pd.DateOffset(months=9))


def test_a_matrix_far_outside_is_named_too_and_a_saved_model_knows_the_range(tmp_path):
    X = np.c_[GRAMS, TAME["normal"][:100]]
    hl.MLPRegressor(**QUICK).fit(X, GRAMS).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="far outside those of training: column 'column2' has"):
        hl.load(tmp_path / "model").predict(X * [1, 60])
