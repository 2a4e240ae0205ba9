"""All that an estimator learns, as plain data that is on no device, and its form in a model file."""

from dataclasses import asdict, dataclass
from typing import Any

from numpy.typing import NDArray

from hotloop import nn
from hotloop.data.scaling import Scaler
from hotloop.errors import InputError
from hotloop.models.targets import Target, read_scaler, scaler_tensors
from hotloop.nn.description import describe
from hotloop.storage.model_file import ModelFile, grouped
from hotloop.training.saving import check_weights, read_part, read_sizes


@dataclass(frozen=True)
class History:
    losses: list[float]  # one for each epoch, through all warm starts
    validation_losses: list[float]  # one for each epoch that had rows held out
    kept_epoch: int  # the epoch whose weights the model has, counted from 1


@dataclass(frozen=True)
class Layout:
    """The columns of the file that a model was trained on, so that a file with no header can be matched to them."""

    columns: list[str]
    features: list[str]
    target: str


@dataclass(frozen=True)
class Fitted:
    network: nn.Layer
    weights: dict[str, NDArray[Any]]
    inputs: Scaler
    names: tuple[str, ...] | None
    target: Target
    batch_size: int
    seed: int
    history: History
    layout: Layout | None = None

    @property
    def width(self) -> int:
        return len(self.inputs.mean)

    def saved(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """A header and tensors. The network is described in full, so a file does not depend on any default."""
        target, tensors = self.target.saved()
        header = {
            "model": describe(self.network, nn),
            "input_width": self.width,
            "batch_size": self.batch_size,
            "seed": self.seed,
            "names": self.names,
            "target": target,
            "history": asdict(self.history),
            "layout": self.layout and asdict(self.layout),
        }
        return header, tensors | grouped("parameter", self.weights) | scaler_tensors("input", self.inputs)


def restore_fitted(file: ModelFile, target_type: type[Target]) -> Fitted:
    header, weights = file.header, file.group("parameter")
    network, (width, batch_size, seed) = read_part(header, "model"), read_sizes(header)
    target = target_type.restore(file, outputs=check_weights(network, width, weights))
    names = None if header["names"] is None else tuple(header["names"])
    if names is not None and len(names) != width:
        raise InputError(f"it names {len(names):,} of its {width:,} columns.")
    layout = header["layout"] and Layout(**header["layout"])
    inputs, history = read_scaler(file, "input", width), History(**header["history"])
    return Fitted(network, weights, inputs, names, target, batch_size, seed, history, layout)
