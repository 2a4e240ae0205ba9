"""No column that varies is left out in silence."""

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from tests.support.columns import warnings_of
from tests.support.tables import QUICK

ROWS = np.arange(120)
NOISE = np.random.default_rng(0).standard_normal(120)
TABLE = pd.DataFrame(
    {
        "month": ROWS + 1,
        "x": NOISE,
        "order_id": ROWS * 7919 % 1009,
        "weight": [f"{number} kg" for number in ROWS],
        "remark": [f"the parcel came {number} days late" for number in ROWS],
        "plant": "main",
        "unused": np.nan,
    }
)


def test_one_warning_names_each_column_that_varies_with_the_reason_and_the_remedy():
    with warnings_of() as said:
        hl.MLPRegressor(**QUICK).fit(TABLE, NOISE).predict(TABLE)
    (message,) = said
    for fact in ("'month' is left out as row numbers", "'order_id' is left out as ids", "'remark' is left out as free"):
        assert fact in message
    assert "'weight' is left out as numbers with text beside them" in message
    assert "column_types" in message
    assert "plant" not in message
    assert "unused" not in message


def test_the_remedy_keeps_a_column_or_drops_it_quietly():
    kinds = {"month": "number", "order_id": "category", "weight": "ignored", "remark": "ignored"}
    with warnings_of() as said:
        model = hl.MLPRegressor(**QUICK, column_types=kinds).fit(TABLE, NOISE)
    assert not said
    assert kinds.items() <= model.columns_.items()


LATE = {
    "words": ("north", ["north", "south"]),
    "another word": ("north", ["south", "south"]),
    "numbers": (0, [0, 3.5]),
    "truths": (False, [True, False]),
    "dates": (pd.Timestamp("2024-01-01"), pd.to_datetime(["2024-01-01", "2024-02-01"])),
    "empty at first": (np.nan, [np.nan, 2]),
    "dashes at first": ("-", ["late", "late"]),
    "gaps later": ("north", ["north", None]),
}


@pytest.mark.parametrize("case", LATE)
@pytest.mark.parametrize("call", ["partial_fit", "fit"])
def test_a_column_that_first_varies_in_later_rows_is_named(case, call):
    first, later = LATE[case]
    model = hl.MLPRegressor(**QUICK, warm_start=True)
    train = getattr(model, call)
    with warnings_of() as said:
        for _ in range(2):
            train(pd.DataFrame({"x": NOISE, "late": first}), NOISE)
    assert not said
    with pytest.warns(UserWarning, match="'late' is left out as (constant|empty) in the rows that were learned from"):
        train(pd.DataFrame({"late": pd.Series(later).repeat(60).to_numpy(), "x": NOISE}), NOISE)


def test_days_that_first_vary_in_later_rows_are_named():
    day = pd.DataFrame({"seen": pd.date_range("2024-05-01", periods=120, freq="10min")})
    model = hl.MLPRegressor(**QUICK).partial_fit(day, NOISE)
    with warnings_of() as said:
        model.partial_fit(day, NOISE)
    assert not said
    with pytest.warns(UserWarning, match=r"'seen' is left out in part \(trend, season, weekday\)"):
        model.partial_fit(day + pd.Timedelta(days=3), NOISE)


def test_a_matrix_learns_a_column_that_was_constant_at_first():
    X = np.c_[NOISE, ROWS % 2]
    model = hl.MLPRegressor((16,), learning_rate_init=0.02, random_state=0).partial_fit(X[::2], X[::2].sum(axis=1))
    for _ in range(40):
        model.partial_fit(X, X.sum(axis=1))
    assert np.mean(model.predict(X[1::2]) - model.predict(X[1::2] * [1, 0])) == pytest.approx(1, abs=0.25)
