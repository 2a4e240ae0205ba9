"""Files that were written in each format still open, and predict what they did."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hotloop as hl

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = pd.DataFrame(
    {
        "size": [40.0, 70],
        "price": [np.nan, 20],
        "city": ["Oslo", None],
        "day": pd.to_datetime(["2023-03-01", "2024-01-09"]),
    }
)


@pytest.mark.parametrize(
    ("name", "predict", "expected"),
    [
        ("format1-classifier", lambda model: model.predict_proba(ROWS)[:, 1], [0.1337294, 0.9312204]),
        ("format1-regressor", lambda model: model.predict(ROWS), [48.30905, 70.0948]),
        ("format1-trainer", lambda model: model.predict(np.eye(2, 3))[:, 0], [2.005832, -0.7606017]),
    ],
)
def test_a_file_predicts_what_it_did_when_it_was_written(name, predict, expected):
    np.testing.assert_allclose(predict(hl.load(FIXTURES / f"{name}.safetensors")), expected, rtol=1e-5)
