"""All that an estimator learns, as plain data that is on no device, and its form in a model file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.engine.saving import check_weights, read_part, read_sizes
from hotloop.errors import InputError
from hotloop.nn.description import describe
from hotloop.storage.model_file import ModelFile, grouped
from hotloop.tables.columns.embedder import TextEmbedder
from hotloop.tables.columns.notation import Notation
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.columns.registry import restore_column, restore_statistic
from hotloop.tables.columns.scaling import Scaler
from hotloop.tables.columns.stored import stored, with_tensors
from hotloop.tables.targets import Target
from hotloop.tables.targets.numbers import read_scaler, scaler_tensors


@dataclass(frozen=True)
class History:
    losses: list[float]  # one for each epoch, through all warm starts
    validation_losses: list[float]  # one for each epoch that had rows held out
    kept_epoch: int  # the epoch whose weights the model has, counted from 1
    earlier_epochs: int = 0  # those before the last call
    validation_scores: Sequence[float] = ()  # one for each epoch that a scorer judged

    def then(self, later: "History") -> "History":
        validation_losses = self.validation_losses + later.validation_losses
        earlier = len(self.losses)
        scores = [*self.validation_scores, *later.validation_scores]
        return History(self.losses + later.losses, validation_losses, earlier + later.kept_epoch, earlier, scores)


@dataclass(frozen=True)
class TargetColumn:
    """Where the target was in the file that a model was trained on, and the `Notation` of its numbers.

    weight: the name of the column that said how much each row counts, if one did.
    """

    name: str
    position: int
    decimal: str | None = None
    clock: str | None = None
    is_small: bool = False
    unit: str = "seconds"
    credits: bool = True
    weight: str | None = None

    @property
    def notation(self) -> Notation:
        return Notation(self.decimal, self.clock, self.is_small, self.unit, self.credits)


@dataclass(frozen=True)
class Ensemble:
    """
    networks: of the members that have a share.
    members: what became of each that was trained, with its `share`.
    out_of_fold: the metrics on rows that were held out.
    """

    networks: tuple[nn.Layer, ...]
    members: list[dict[str, Any]]
    out_of_fold: dict[str, float]


@dataclass(frozen=True)
class Fitted:
    """In an `ensemble`, `network` is the first of its networks, and the weights have a first axis for those."""

    network: nn.Layer
    weights: dict[str, NDArray[Any]]
    preparation: Preparation
    target: Target
    batch_size: int
    seed: int
    history: History
    target_column: TargetColumn | None = None
    ensemble: Ensemble | None = None

    @property
    def shares(self) -> NDArray[np.float64]:
        """Of each network in the model's outputs, which are their weighted mean."""
        return np.array([x["share"] for x in self.ensemble.members if x["share"]] if self.ensemble else [1.0])

    def networks(self) -> list[tuple[nn.Layer, dict[str, NDArray[Any]]]]:
        """Each with its own weights."""
        if self.ensemble is None:
            return [(self.network, self.weights)]
        return [(x, _of_member(self.weights, number)) for number, x in enumerate(self.ensemble.networks)]

    def rescaled(self, factors: NDArray[Any], offsets: NDArray[Any]) -> "Fitted":
        """The model whose outputs are `factors * outputs + offsets`. That goes into each network's last layer."""
        last = len(cast(nn.Sequential, self.network).layers) - 1
        weight, bias = self.weights[f"{last}.weight"] * factors, self.weights[f"{last}.bias"] * factors + offsets
        changed = {f"{last}.weight": weight.astype(np.float32), f"{last}.bias": bias.astype(np.float32)}
        return replace(self, weights=self.weights | changed)

    def saved(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """A header and tensors. The network is described in full, so a file does not depend on any default."""
        preparation = self.preparation
        target, tensors = self.target.saved()
        header = {
            "model": describe(self.network, nn),
            "input_width": preparation.width,
            "batch_size": self.batch_size,
            "seed": self.seed,
            "columns": [stored(x, f"column/{at}", tensors) for at, x in enumerate(preparation.columns)],
            "statistics": [stored(x, f"statistic/{at}", tensors) for at, x in enumerate(preparation.statistics)],
            "named": preparation.named,
            "keys": preparation.keys,
            "legacy": preparation.legacy,
            "missing": preparation.missing,
            "target": target,
            "history": asdict(self.history),
            "target_column": self.target_column and asdict(self.target_column),
        }
        if preparation.embedder is not None:
            header["embedder"], own = preparation.embedder.saved()
            tensors |= own
        if preparation.fingerprints is not None:
            tensors["input/fingerprints"] = preparation.fingerprints
        if preparation.background is not None:
            tensors["input/background"] = preparation.background
        if self.ensemble:
            header["ensemble"] = vars(self.ensemble) | {"networks": describe(self.ensemble.networks, nn)}
        return header, tensors | grouped("parameter", self.weights) | scaler_tensors("input", preparation.scaler)


def restore_fitted(file: ModelFile, target_type: type[Target]) -> Fitted:
    header = file.header
    weights = file.group("parameter")
    network = read_part(header, "model")
    width, batch_size, seed = read_sizes(header)
    columns = tuple(restore_column(with_tensors(entry, file.tensors)) for entry in header["columns"])
    statistics = tuple(restore_statistic(with_tensors(entry, file.tensors)) for entry in header.get("statistics", ()))
    ensemble = _read_ensemble(header["ensemble"], weights) if "ensemble" in header else None
    outputs = check_weights(network, width, _of_member(weights, 0) if ensemble else weights)
    target = target_type.restore(file, outputs=outputs)
    missing = tuple(map(str, header["missing"]))
    keys = tuple(map(str, header.get("keys", ())))
    if len(keys) not in (0, len(columns)):
        raise InputError(f"it has {len(keys):,} names for {len(columns):,} columns.")
    draft = Preparation(columns, bool(header["named"]), missing, Scaler.unlearned(), keys, header.get("legacy", True))
    draft = replace(draft, statistics=statistics, fingerprints=file.tensors.get("input/fingerprints"))
    draft = replace(draft, embedder=TextEmbedder.restore(file) if "embedder" in header else None)
    if draft.width != width:
        raise InputError(f"its columns make {draft.width:,} inputs, and its network takes {width}.")
    background = file.tensors.get("input/background")
    if background is not None and (background.shape[1:] != (width,) or len(background) == 0):
        raise InputError(f"its background is not rows of {width:,} inputs.")
    preparation = replace(draft, scaler=read_scaler(file, "input", len(draft.sources)), background=background)
    target_column = header["target_column"] and TargetColumn(**header["target_column"])
    history = History(**header["history"])
    return Fitted(network, weights, preparation, target, batch_size, seed, history, target_column, ensemble)


def _read_ensemble(saved: Mapping[str, Any], weights: Mapping[str, NDArray[Any]]) -> Ensemble:
    networks = read_part({"model": saved["networks"]}, "model", of_members=True)
    members = list(map(dict, saved["members"]))
    shares = np.array([member["share"] for member in members], np.float64)
    counts = {len(networks), np.count_nonzero(shares), *(len(array) for array in weights.values())}
    if len(counts) > 1 or (shares < 0).any() or not np.isclose(shares.sum(), 1):
        raise InputError("its members, their shares and their weights do not match.")
    scores = {name: math.nan if score is None else float(score) for name, score in saved["out_of_fold"].items()}
    return Ensemble(networks, members, scores)


def _of_member(weights: Mapping[str, NDArray[Any]], number: int) -> dict[str, NDArray[Any]]:
    return {name: array[number] for name, array in weights.items()}
