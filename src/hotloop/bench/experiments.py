"""The workloads that each command's flags ask for."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hotloop.bench.options import listed
from hotloop.bench.workloads import datasets
from hotloop.bench.workloads.catalog import QUICK_NAMES, STANDARD, Quality, Workload, quick
from hotloop.bench.workloads.datasets import Dataset
from hotloop.bench.workloads.networks import DenseNetwork, TransformerNetwork
from hotloop.errors import InputError, require_choice, require_integer

_SWEEP_NETWORKS = {"transformer": "base", "dense": "dense"}
_SWEEP_MODES = {"training": "train", "inference": "infer"}


def select(suite: Mapping[str, Workload], names: str | None, runs: int | None, small: bool) -> list[Workload]:
    """runs: the timed passes, where each workload's own number is not wanted."""
    if runs is not None:
        require_integer("--runs", runs)
    everything = QUICK_NAMES if small and suite is STANDARD else suite
    chosen = everything if names is None else listed("--workloads", names, suite)
    workloads = [quick(suite[name]) if small else suite[name] for name in chosen]
    return [replace(workload, epochs=runs or workload.epochs) for workload in workloads]


def sweep(networks: str, modes: str, runs: int, small: bool) -> list[Workload]:
    names = [
        f"{_SWEEP_NETWORKS[network]}-{_SWEEP_MODES[mode]}"
        for network in listed("--workloads", networks, _SWEEP_NETWORKS)
        for mode in listed("--modes", modes, _SWEEP_MODES)
    ]
    return select(STANDARD, ",".join(names), runs, small)


def dense_network(hidden: int, hidden_layers: int, activation: str) -> DenseNetwork:
    require_integer("--hidden", hidden)
    require_integer("--hidden-layers", hidden_layers)
    return DenseNetwork((28, *[hidden] * hidden_layers, 1), activation)


def higgs(
    network: DenseNetwork, rows: int, epochs: int, batch: int, shuffle: str, quality: Quality, small: bool
) -> Workload:
    """Whole trainings with no warm-up epoch, so that the held-out scores are those of exactly `epochs`."""
    require_choice("--shuffle", shuffle, ("shuffle", "none"))
    require_integer("--rows", rows)
    workload = replace(STANDARD["higgs-train"], epochs=epochs, warmup_epochs=0, eager_steps=None, quality=quality)
    workload = replace(workload, network=network, shuffle=shuffle == "shuffle")
    return quick(workload) if small else replace(workload, batch=batch, samples=rows)


def on_files(
    workload: Workload, train: Path | None, test: Path | None, target: str
) -> tuple[Workload, dict[str, Dataset]]:
    """A dense workload with the rows of these files, if there are any, in place of synthetic ones."""
    require_choice("--target", target, ("first", "last"))
    if test and not train:
        raise InputError("--test needs --train.")
    if train is None:
        return workload, {}
    data = datasets.from_files(train, test, target)
    rows, inputs = data.train[0].shape
    assert isinstance(workload.network, DenseNetwork)
    network = replace(workload.network, widths=(inputs, *workload.network.widths[1:]))
    return replace(workload, network=network, samples=rows), {workload.name: data}


def transformer(
    network: TransformerNetwork, samples: int, epochs: int, batch: int, quality: Quality, small: bool
) -> Workload:
    require_integer("--samples", samples)
    workload = replace(STANDARD["transformer-train"], network=network, samples=samples, batch=batch, epochs=epochs)
    workload = replace(workload, eager_steps=None, quality=quality)
    return quick(workload) if small else workload
