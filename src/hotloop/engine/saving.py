"""A Trainer in a model file: its parts as descriptions, its settings and its weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from hotloop import nn, optim
from hotloop.data.arrays import MAX_ROWS
from hotloop.engine.network import sample_inputs
from hotloop.errors import InputError, require_integer
from hotloop.nn.description import NotBuiltInError, describe, rebuild
from hotloop.nn.scope import Parameter, require_layer
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import ModelFile, grouped, interpreting, write_model

_PARTS = {"model": (nn, nn.Layer), "loss": (nn, nn.Loss), "optimizer": (optim, optim.Optimizer)}
_TRAINING = ("frozen", "accumulate", "average")


@dataclass(frozen=True)
class SavedTrainer:
    parts: dict[str, Any]  # the model, the loss and the optimizer
    input_width: int | None
    batch_size: int
    batch_tokens: int | None
    seed: int
    weights: dict[str, NDArray[Any]]
    training: dict[str, Any]  # the keywords `frozen`, `accumulate` and `average`

    def write(self, path: PathLike) -> None:
        header: dict[str, Any] = {
            "input_width": self.input_width,
            "batch_size": min(self.batch_size, MAX_ROWS),
            "batch_tokens": self.batch_tokens,
            "seed": self.seed,
            "training": self.training,
            "own_code": {},  # for each part that has no description, the name of the class or function in the way
        }
        for part, (package, _) in _PARTS.items():
            try:
                header[part] = describe(self.parts[part], package)
            except NotBuiltInError as error:
                header["own_code"][part] = str(error)
        write_model(path, "trainer", header, grouped("parameter", self.weights))

    @classmethod
    def read(cls, file: ModelFile, given: Mapping[str, Any]) -> "SavedTrainer":
        """`given` has the parts that replace the file's own."""
        header, weights = file.header, file.group("parameter")
        with interpreting(file.path):
            lacking = {part: name for part, name in header["own_code"].items() if part not in given}
        if lacking:
            raise InputError(
                f"{file.path} was saved with your own {' and '.join(map(repr, lacking.values()))}, and a model file "
                f"holds no code. Pass the same again: hl.load(path, {', '.join(f'{part}=...' for part in lacking)})."
            )
        with interpreting(file.path):
            parts = {part: given[part] if part in given else read_part(header, part) for part in _PARTS}
            width, batch_size, seed = read_sizes(header)
            training = {name: x for name, x in header.get("training", {}).items() if name in _TRAINING}
            if "model" not in given:
                check_weights(parts["model"], width, weights)
        if "model" in given:  # a mismatch is then not the file's fault
            require_layer("model", given["model"])
            check_weights(given["model"], width, weights)
        return cls(parts, width, batch_size, header.get("batch_tokens"), seed, weights, training)


def read_part(header: Mapping[str, Any], part: str) -> Any:
    package, base = _PARTS[part]
    value = rebuild(header[part], package)
    if not isinstance(value, base):
        raise InputError(f"its {part} is {value!r}.")
    return value


def read_sizes(header: Mapping[str, Any]) -> tuple[Any, int, int]:
    """The input width (None for sequences), the batch size and the seed."""
    require_integer("its seed", header["seed"], least=0)
    for name in ("batch_size",) if header["input_width"] is None else ("input_width", "batch_size"):
        require_integer(f"its {name}", header[name])
        if header[name] > MAX_ROWS:
            raise InputError(f"its {name} is {header[name]:,}.")
    return header["input_width"], header["batch_size"], header["seed"]


class _SavedOnly(dict[str, Parameter]):
    """A scope's parameters, which ends the trace at the first one that the file does not hold."""

    def __init__(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self._weights = weights

    def __setitem__(self, name: str, parameter: Parameter) -> None:
        shape = self._weights[name].shape if name in self._weights else None
        if shape != parameter.shape:
            raise InputError(
                f"The model's parameter {name} has shape {parameter.shape}, and the file has {shape or 'no such one'}."
            )
        super().__setitem__(name, parameter)


def check_weights(model: nn.Layer, input_width: int | None, weights: Mapping[str, NDArray[Any]]) -> int:
    """Requires exactly the model's parameters, and returns its number of outputs.

    Tracing allocates nothing, so a description that claims more than the file holds is refused at no cost.
    """
    parameters = _SavedOnly(weights)
    sample = sample_inputs(model, input_width)
    outputs = [model.forward(nn.Scope(training, parameters=parameters), *sample) for training in (True, False)]
    if unused := sorted(weights.keys() - parameters.keys()):
        raise InputError(f"The file has parameters that the model lacks: {', '.join(unused)}.")
    return outputs[0].width
