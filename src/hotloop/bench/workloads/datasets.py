"""Each workload's data, made or read once and shared with every process through memory-mapped files."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.bench.workloads.catalog import Workload
from hotloop.bench.workloads.networks import DecoderNetwork, DenseNetwork, Network, TransformerNetwork
from hotloop.errors import InputError

Arrays: TypeAlias = tuple[NDArray[Any], ...]  # the network's inputs, then the labels

_ROWS_A_THREAD = 1 << 18
_SYNTHETIC_TEST_ROWS = 50_000
_HELD_OUT_ROWS = 500_000  # as HIGGS is published; a fifth of a smaller file


@dataclass(frozen=True)
class Dataset:
    """source: "synthetic", or the names of the files that it was read from."""

    source: str
    train: Arrays
    test: Arrays = ()

    def store(self, folder: Path) -> "StoredDataset":
        folder.mkdir()
        digest = hashlib.sha256()
        for split, arrays in {"train": self.train, "test": self.test}.items():
            for position, array in enumerate(arrays):
                np.save(folder / f"{split}-{position}.npy", array)
                digest.update(np.ascontiguousarray(array).data)
        return StoredDataset(folder, self.source, digest.hexdigest(), len(self.test[0]) if self.test else 0)


@dataclass(frozen=True)
class StoredDataset:
    folder: Path
    source: str
    sha256: str
    test_samples: int

    def open(self, split: str) -> Arrays:
        return tuple(np.asarray(np.load(path, mmap_mode="c")) for path in sorted(self.folder.glob(f"{split}-*.npy")))


def synthetic(workload: Workload) -> Dataset:
    """Random inputs with labels that can be learned, so that the loss shows whether an engine trains."""
    network = workload.network
    draw = _SYNTHETIC[type(network)]
    scored = workload.quality and network.binary  # held-out rows are for the AUC
    test = draw(network, _SYNTHETIC_TEST_ROWS, 1) if scored else ()
    return Dataset("synthetic", draw(network, workload.samples, 0), test)


def from_files(train: Path, test: Path | None, target: str) -> Dataset:
    """Rows of numbers with a label of 0 or 1, standardized by the training rows. One file also gives the test rows."""
    features, labels = _read(train, target)
    if test is None:
        kept = len(labels) - min(_HELD_OUT_ROWS, max(1, len(labels) // 5))
        features, held = features[:kept], features[kept:]
        labels, held_labels = labels[:kept], labels[kept:]
    else:
        held, held_labels = _read(test, target)
        if held.shape[1] != features.shape[1]:
            raise InputError(f"{test} has {held.shape[1]} features, and {train} has {features.shape[1]}.")
    if held_labels.min() == held_labels.max():
        raise InputError(f"The held-out rows of {test or train} are all of one class, so they have no AUC.")
    mean, deviation = features.mean(axis=0), features.std(axis=0)
    deviation[deviation == 0] = 1
    for rows in (features, held):
        rows -= mean
        rows /= deviation
    source = " and ".join(path.name for path in (train, test) if path)
    return Dataset(
        source, (features.astype(np.float32, order="C"), labels), (held.astype(np.float32, order="C"), held_labels)
    )


def _read(path: Path, target: str) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    from hotloop.tables.columns.column import Series
    from hotloop.tables.columns.number import read_numbers
    from hotloop.tables.files.csv_reader import CsvOptions
    from hotloop.tables.files.reader import read_table

    table, _ = read_table(path, CsvOptions())
    if len(table.names) < 2:
        raise InputError(f"{path} must have a label and at least one feature, and has one column.")
    numbers = np.empty((len(table), len(table.names)), order="F")
    for position, column in enumerate(numbers.T):
        column[:] = read_numbers(Series(table, position))[None]
        for row in np.flatnonzero(~np.isfinite(column))[:1]:
            raise InputError(f"{path} must hold only numbers, and has none at {table.place(int(row), position)}.")
    labels = numbers[:, :1] if target == "first" else numbers[:, -1:]
    features = numbers[:, 1:] if target == "first" else numbers[:, :-1]
    if not np.isin(labels, (0, 1)).all():
        raise InputError(f"The {target} column of {path} must hold labels of 0 or 1. --target says where they are.")
    return features, labels.astype(np.float32, order="C")


def _rows(network: DenseNetwork, count: int, seed: int) -> Arrays:
    """Normal features. The label is the sign, or for several classes the band, of a noisy function of five."""
    classes = network.widths[-1]
    features = np.empty((count, network.input_width), np.float32)
    labels = np.empty((count, 1), np.float32) if network.binary else np.empty(count, np.int32)

    def fill(start: int) -> None:
        random = np.random.default_rng([seed, start])
        x = features[start : start + _ROWS_A_THREAD]
        random.standard_normal(dtype=np.float32, out=x)
        score = x[:, 0] + x[:, 1] * x[:, 2] + np.abs(x[:, 3]) - 0.5 * x[:, 4] - 0.6
        score -= random.standard_normal(len(x), dtype=np.float32)
        drawn = score > 0 if network.binary else np.minimum(classes / (1 + np.exp(-score)) ** 4, classes - 1)
        labels.reshape(-1)[start : start + len(x)] = drawn

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, count, _ROWS_A_THREAD)))
    return features, labels


def _pairs(network: TransformerNetwork, count: int, seed: int) -> Arrays:
    """Uniform ids. A label is the remainder of the id at its position, from the source and the target in turn."""
    random = np.random.default_rng(seed)
    source, target = random.integers(network.vocabulary, size=(2, count, network.length), dtype="i4")
    labels = np.where(np.arange(network.length) % 2, source, target) % max(2, network.vocabulary // 8)
    return source, target, labels


def _sequences(network: DecoderNetwork, count: int, seed: int) -> Arrays:
    """A uniform id, then its remainder, and so on. A label is the next id."""
    ids = np.random.default_rng(seed).integers(network.vocabulary, size=(count, network.length + 1), dtype="i4")
    ids[:, 1::2] = ids[:, :-1:2] % max(2, network.vocabulary // 8)
    return ids[:, :-1].copy(), ids[:, 1:].copy()


# From a network, a count and a seed to so many samples.
_SYNTHETIC: dict[type[Network], Callable[[Any, int, int], Arrays]] = {
    DenseNetwork: _rows,
    TransformerNetwork: _pairs,
    DecoderNetwork: _sequences,
}
