"""A row gets one answer: alone or among others, from any kind of table, and through ONNX."""

# ruff: noqa: F811

import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

import hotloop as hl
from tests.support.random_tables import COLUMNS, ROWS, random_table
from tests.support.tables import hotloop  # noqa: F401

pl = pytest.importorskip("polars")
SMALL = {"hidden_layer_sizes": (8,), "max_iter": 2, "learning_rate_init": 0.02, "early_stopping": False}


@pytest.mark.parametrize("seed", range(6))
def test_a_row_of_a_random_table_gets_one_answer(hotloop, seed):
    X, inputs = random_table(seed)
    generator = np.random.default_rng(seed)
    y = generator.normal(size=ROWS)
    if seed % 2:
        X.assign(y=y).to_csv("train.csv", index=False)
        words = ["--not-missing", "NA", "--not-missing", "null", *(["--category", "grade"] if "grade" in X else [])]
        hotloop("train", "train.csv", "--target", "y", "--test", "train.csv", "--out", "model", "--epochs", 2, *words)
    else:
        with warnings.catch_warnings(action="ignore"):
            hl.MLPRegressor(**SMALL, random_state=seed).fit(X, y).save("model")
    model = hl.load("model")
    assert model.columns_ == {name: COLUMNS[name][0] for name in X}

    def from_file(rows, name):
        rows.to_csv(name, index=False) if name.endswith("csv") else rows.to_parquet(name, index=False)
        assert "warning" not in hotloop("predict", "model", name, "--out", "out.csv")
        return pd.read_csv("out.csv").prediction

    ways = {
        "pandas": model.predict,
        "polars": lambda rows: model.predict(pl.from_pandas(rows)),
        "arrow": lambda rows: model.predict(pa.Table.from_pandas(rows, preserve_index=False)),
        "csv": lambda rows: from_file(rows, "rows.csv"),
        "parquet": lambda rows: from_file(rows, "rows.parquet"),
    }
    with warnings.catch_warnings(action="error", category=UserWarning):
        warnings.filterwarnings("ignore", ".*'european' is read as")  # 3.971 alone, beside others' decimal points
        expected = model.predict(X)
        assert expected.std() > 0.01
        for rows in (generator.permutation(ROWS), *generator.integers(0, ROWS, (2, 1))):
            chosen = X.iloc[rows, generator.permutation(X.shape[1])]
            for way, predict in ways.items():
                np.testing.assert_allclose(predict(chosen), expected[rows], atol=1e-9, err_msg=way)

    hotloop("export", "model", "--out", "model.onnx")
    np.testing.assert_allclose(onnxruntime.InferenceSession("model.onnx").run(None, inputs)[0], expected, atol=1e-4)
