"""A model carries no trend, and no season that it has not seen in full, beyond the dates of training."""

# ruff: noqa: F811

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from tests.support.columns import column_of, learned, prepared, warnings_of
from tests.support.tables import QUICK, customers, hotloop  # noqa: F401

ALL = ("trend", "season", "weekday")


def dates(count, step="D"):
    return pd.Series(pd.date_range("2023-01-01", periods=count, freq=step))


@pytest.mark.parametrize(
    ("cells", "parts"),
    [
        (dates(350), ALL),
        (dates(12, "MS"), ALL),
        (dates(52, "W"), ("trend", "season")),
        (dates(349), ("weekday",)),
        (dates(7), ("weekday",)),
        (dates(500, "5h"), ("weekday", "time of day")),
        (dates(100, "h"), ("time of day",)),
        (pd.concat([dates(240), pd.Series(pd.to_datetime(["1970-01-01", None]))]), ("weekday",)),
        (dates(11, "MS"), ()),
        (dates(40, "W"), ()),
        (dates(5), ()),
    ],
)
def test_the_parts_are_those_that_training_saw_in_full(cells, parts):
    with warnings_of() as said:
        column = column_of(cells)
    assert getattr(column, "parts", ()) == parts
    assert len(said) == ("trend" not in parts) and all("trend" in warning for warning in said)
    with warnings_of() as said:
        assert getattr(column_of(cells, kind="date"), "parts", ()) == parts
        assert column_of(cells, kind="trend").parts[:2] == ("trend", "season")
    assert len(said) == (not parts)  # a column that is left out is always named


def test_a_tables_only_column_keeps_its_parts():
    model = hl.MLPRegressor(**QUICK).fit(dates(40, "W").to_frame("week"), np.arange(40))
    assert model.fitted_.preparation.columns[0].parts == ("trend", "season")


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_trend_stays_at_the_ends_of_training_unless_it_is_asked_for():
    cells = pd.to_datetime(["2022-10-01", "2023-01-01", "2024-02-04", "2024-09-01"])
    before, first, last, after = prepared(learned(dates(400)), cells)
    assert before[0] == first[0] < last[0] == after[0] and last[1] != after[1]
    assert (np.diff(prepared(learned(dates(400), kind="trend"), cells)[:, 0]) > 0).all()
    with pytest.warns(UserWarning, match="'it' has 2042-01-01, where training had 2023-01-01 to 2024-02-04"):
        prepared(learned(dates(400)), ["2042-01-01"])


@pytest.mark.filterwarnings("ignore:X")
def test_a_model_file_keeps_the_hold_and_one_of_the_release_has_none(tmp_path):
    X, _, spend = customers()
    hl.MLPRegressor(**QUICK).fit(X, spend).save(tmp_path / "model")
    days = np.array(["2024-07-01", "2424-07-01"], "datetime64[s]")  # one season, and one weekday
    later = X.iloc[[0, 0]].assign(day=days)
    assert np.ptp(hl.load(tmp_path / "model").predict(later)) < 1e-9
    earlier = Path(__file__).parents[2] / "storage" / "fixtures" / "format1-regressor.safetensors"
    assert np.ptp(hl.load(earlier).predict(later)) > 0.01


def test_later_rows_that_make_a_year_are_named():
    X = pd.DataFrame({"day": dates(400), "x": np.sin(np.arange(400))})
    model = hl.MLPRegressor(**QUICK, column_types={"day": "date"}).partial_fit(X[:50], X.x[:50])
    with warnings_of() as said:
        model.partial_fit(X[50:100], X.x[50:100])
        model.partial_fit(X, X.x)
    assert len(said) == 1 and "'day' is left out in part (trend, season), as within one year" in said[0]


def test_eight_months_predict_the_winter_as_well_as_a_model_without_the_date():
    generator = np.random.default_rng(0)
    days, x = generator.integers(0, 365, 4000), generator.standard_normal(4000)
    late = generator.logistic(size=4000) < x - 2 - np.cos(2 * np.pi * (days + 20) / 365)  # synthetic, with no trend
    X, seen = pd.DataFrame({"x": x, "day": dates(365)[days].to_numpy()}), days < 243

    def later_loss(kind):
        model = hl.MLPClassifier((32,), max_iter=15, random_state=0, column_types={"day": kind})
        return model.fit(X[seen], late[seen]).evaluate(X[~seen], late[~seen])["log_loss"]

    assert later_loss("date") < 1.02 * later_loss("ignored") < later_loss("trend")


def test_the_command_asks_for_a_trend_and_holds_out_by_a_brief_time(hotloop):
    X, churned, _ = customers()
    X.assign(day=dates(30, "W").repeat(8).to_numpy(), churned=churned).to_csv("weeks.csv", index=False)
    train = ("train", "weeks.csv", "--target", "churned", "--time", "day", "--epochs", 1, "--out", "model", "--json")
    assert hotloop(*train)["columns"]["day"] == "ignored"
    assert hotloop(*train, "--trend", "day")["columns"]["day"] == "trend"
    hotloop("predict", "model", "weeks.csv", "--out", "out.csv")
