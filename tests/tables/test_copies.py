"""Copies of training rows among the held-out ones are reported."""

# ruff: noqa: F811

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from tests.support.tables import QUICK, hotloop  # noqa: F401

GENERATOR = np.random.default_rng(0)
NOISE = pd.DataFrame(GENERATOR.normal(size=(200, 5)).round(3), columns=list("abcde")).assign(y=np.arange(200) % 2)
CATEGORIES = pd.DataFrame(GENERATOR.choice(list("uvw"), (300, 8)), columns=list("abcdefgh")).assign(
    y=np.arange(300) % 2
)
TRAIN = ("train", "rows.csv", "--target", "y", "--out", "model", "--hidden", 4, "--epochs", 1)


@pytest.mark.parametrize(
    "rows",
    [
        pd.concat([NOISE, NOISE]),
        pd.concat([NOISE, *[NOISE[NOISE.y == 1][:20]] * 5]),
        pd.concat([CATEGORIES] * 3),
        pd.concat([NOISE, NOISE]).assign(order_id=GENERATOR.permutation(400)),
    ],
    ids=["a file twice", "an oversampled class", "a few categories", "under other ids"],
)
def test_copies_among_the_test_rows_get_a_warning_with_the_score_of_the_others(hotloop, rows):
    rows.to_csv("rows.csv", index=False)
    said = hotloop(*TRAIN)
    copies, held, others = map(int, re.search(r"warning: (\d+) of (\d+) test rows.* other (\d+) score", said).groups())
    assert (copies + others, held) == (held, len(rows) // 5)
    assert copies > held / 4


def test_a_test_file_that_overlaps_is_counted_exactly_and_the_report_says_so(hotloop):
    NOISE[:150].to_csv("rows.csv", index=False)
    NOISE[120:].iloc[:, ::-1].to_parquet("test.parquet")
    assert "warning: 30 of 80 test rows are copies" in hotloop(
        *TRAIN, "--test", "test.parquet", "--report", "page.html"
    )
    assert "30 of 80 test rows are copies" in Path("page.html").read_text()


def test_distinct_rows_and_rows_that_are_equal_by_chance_get_no_warning(hotloop):
    NOISE.to_csv("rows.csv", index=False)
    assert "copies" not in hotloop(*TRAIN)
    (NOISE[["a", "b", "y"]] > 0).to_csv("rows.csv", index=False)
    said = hotloop(*TRAIN)
    assert "40 of 40 test rows are copies" in said
    assert "too good" not in said


def test_columns_that_follow_from_another_make_no_row_more_particular(hotloop):
    generator = np.random.default_rng(1)
    shop = generator.integers(50, size=2500)
    rows = {"region": shop // 5, "area": shop * 13.5, "rent": shop % 17, "day": generator.integers(3, size=2500)}
    pd.DataFrame(rows | {"y": generator.integers(2, size=2500)}).to_csv("rows.csv", index=False)
    said = hotloop(*TRAIN)
    assert "test rows are copies" in said
    assert "too good" not in said


def test_copies_among_the_validation_rows_of_an_estimator_get_a_warning():
    rows = pd.concat([NOISE] * 3)
    with pytest.warns(UserWarning, match=r"of 60 validation rows are copies of training rows"):
        hl.MLPClassifier(**QUICK).fit(rows.drop(columns="y"), rows.y)
