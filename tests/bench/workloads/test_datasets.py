"""The workloads' sizes, and their data."""

import numpy as np
import pytest

from hotloop.bench.workloads import datasets
from hotloop.bench.workloads.catalog import LANGUAGE_MODELS, STANDARD, quick
from hotloop.bench.workloads.networks import parameter_count
from hotloop.errors import InputError


def written(path, rows):
    np.savetxt(path, rows, delimiter=",", fmt="%g")
    return path


@pytest.fixture
def rows():
    return np.column_stack([np.arange(50) % 2, np.arange(50), np.full(50, 7)])


def test_the_higgs_model_has_its_published_size():
    network = STANDARD["higgs-train"].network
    assert parameter_count(network) == 1_080_321
    assert network.operations(training=False) == 2 * (28 * 1024 + 1024 * 1024 + 1024)


def test_the_language_model_counts_its_tied_embedding_once_as_weights_and_once_as_a_product():
    network = LANGUAGE_MODELS["lm-train"].network
    matrices = 8 * (4 * 512 * 512 + 3 * 512 * 1536) + 16_384 * 512
    causal_attention = 8 * 2 * 512 * 512
    assert parameter_count(network) == matrices + 17 * 512
    assert network.operations(training=True) == 3 * 512 * (2 * matrices + causal_attention)


def test_a_language_models_labels_are_its_next_ids():
    ids, labels = datasets.synthetic(LANGUAGE_MODELS["lm-train"]).train
    assert ids.shape == labels.shape == (640, 512)
    np.testing.assert_array_equal(labels[:, :-1], ids[:, 1:])


def test_a_checksum_follows_the_data(tmp_path):
    names = ["higgs-train", "higgs-train", "transformer-train"]
    sums = [datasets.synthetic(quick(STANDARD[name])).store(tmp_path / str(n)).sha256 for n, name in enumerate(names)]
    assert sums[0] == sums[1] != sums[2]


@pytest.mark.parametrize("target", ["first", "last"])
def test_one_file_holds_out_its_last_rows_and_is_scaled_by_the_others(tmp_path, rows, target):
    file = written(tmp_path / "rows.csv", rows if target == "first" else np.roll(rows, -1, axis=1))
    data = datasets.from_files(file, None, target)
    scaled = (np.arange(50) - 19.5) / np.arange(40).std()
    np.testing.assert_allclose(data.train[0], np.column_stack([scaled[:40], np.zeros(40)]), rtol=1e-6)
    np.testing.assert_allclose(data.test[0][:, 0], scaled[40:], rtol=1e-6)
    np.testing.assert_array_equal(np.concatenate([data.train[1], data.test[1]]), rows[:, :1])
    assert data.source == "rows.csv"


def test_a_large_file_holds_out_a_fixed_number(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(datasets, "_HELD_OUT_ROWS", 4)
    data = datasets.from_files(written(tmp_path / "rows.csv", rows), None, "first")
    assert (len(data.train[0]), len(data.test[0])) == (46, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:, ::-1], "labels of 0 or 1"),
        (lambda rows: rows[:, :2], "has 1 features"),
        (lambda rows: rows[::2], "all of one class"),
        (lambda rows: np.where(rows == 20, np.nan, rows), "row 21"),
    ],
)
def test_unusable_test_rows_are_refused(tmp_path, rows, change, message):
    with pytest.raises(InputError, match=message):
        datasets.from_files(written(tmp_path / "a.csv", rows), written(tmp_path / "b.csv", change(rows)), "first")
