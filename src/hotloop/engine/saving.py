"""A Trainer in a model file: its parts as descriptions, its settings and its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from hotloop import nn, optim
from hotloop.data.arrays import MAX_ROWS
from hotloop.engine.objective import keywords_of
from hotloop.engine.signature import Returned, Signature
from hotloop.errors import InputError, require_integer, require_number
from hotloop.nn.description import NotBuiltInError, describe, rebuild
from hotloop.nn.scope import Parameter, require_layer
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import ModelFile, grouped, interpreting, write_model

_PARTS = {"model": (nn, nn.Layer), "loss": (nn, nn.Loss), "optimizer": (optim, optim.Optimizer)}
_TRAINING = ("frozen", "accumulate", "average", "members")


@dataclass(frozen=True)
class SavedTrainer:
    """In a pack, the model, the optimizer, the seed and any average are lists, with one for each member."""

    parts: dict[str, Any]  # the model, the loss and the optimizer
    signature: Signature
    batch_size: int
    batch_tokens: int | None
    seed: Any
    weights: dict[str, NDArray[Any]]
    training: dict[str, Any]  # the keywords in `_TRAINING`
    terms: list[list[Any]]  # the settings of the objective

    @property
    def keywords(self) -> dict[str, Any]:
        return self.training | keywords_of(self.terms, self.parts["loss"])

    def member(self, number: int) -> "SavedTrainer":
        count = self.training.get("members")
        if count is None:
            raise InputError("This Trainer has one model. Only one that was made with members= has members.")
        require_integer("A member's number", number, least=0)
        require_number("A member's number", number, below=count)
        parts = self.parts | {part: self.parts[part][number] for part in ("model", "optimizer")}
        training = self.training | {
            "members": None,
            "average": (self.training["average"] or [0] * count)[number] or None,
        }
        weights = {name: array[number] for name, array in self.weights.items()}
        return replace(self, parts=parts, seed=self.seed[number], weights=weights, training=training)

    def write(self, path: PathLike) -> None:
        header: dict[str, Any] = {
            "input_width": self.signature.matrix_width,
            "batch_size": min(self.batch_size, MAX_ROWS),
            "batch_tokens": self.batch_tokens,
            "seed": self.seed,
            "training": self.training,
            "own_code": {},  # for each part that has no description, the name of the class or function in the way
        }
        if self.signature.is_named:
            header["inputs"] = describe(list(self.signature.inputs.items()), nn)
        if self.terms:
            header["terms"] = self.terms
        for part, (package, _) in _PARTS.items():
            try:
                value = self.parts[part]
                header[part] = describe(list(value.items()) if isinstance(value, dict) else value, package)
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
            training = {name: x for name, x in header.get("training", {}).items() if name in _TRAINING}
            members = training.get("members")
            parts = {part: given[part] if part in given else read_part(header, part, bool(members)) for part in _PARTS}
            width, batch_size, seed = read_sizes(header, bool(members))
            terms = header.get("terms", [])
            keywords_of(terms, parts["loss"])
            inputs = _read_inputs(header)
            if "model" not in given:
                signature = _checked_signature(parts["model"], inputs, width, weights, members)
        if "model" in given:  # a mismatch is then not the file's fault
            signature = _checked_signature(given["model"], inputs, width, weights, members)
        return cls(parts, signature, batch_size, header.get("batch_tokens"), seed, weights, training, terms)


def read_part(header: Mapping[str, Any], part: str, of_members: bool = False) -> Any:
    package, base = _PARTS[part]
    value = rebuild(header[part], package)
    is_dict = part == "loss" and isinstance(value, tuple)  # of names and losses
    value = dict(value) if is_dict else value
    each = value.values() if is_dict else value if of_members and part != "loss" else [value]
    if not all(isinstance(x, base) for x in each):
        raise InputError(f"its {part} is {value!r}.")
    return value


def _read_inputs(header: Mapping[str, Any]) -> dict[str, nn.Input]:
    """The named inputs, if it has any."""
    inputs = dict(rebuild(header.get("inputs", []), nn))
    for name, each in inputs.items():
        is_whole = isinstance(each, nn.Input) and None not in (each.kind, each.width, each.sequences)
        if not (isinstance(name, str) and is_whole and each.width <= MAX_ROWS):
            raise InputError(f"its input {name!r} is {each!r}.")
    return inputs


def _checked_signature(
    model: Any, inputs: Mapping[str, nn.Input], width: int | None, weights: Mapping[str, NDArray[Any]], members: Any
) -> Signature:
    """Of a pack, by its first member."""
    if members is not None:
        if any(array.shape[:1] != (members,) for array in weights.values()):
            raise InputError(f"its weights are not those of {members!r} members.")
        model = model[0] if isinstance(model, list | tuple) and model else model
        weights = {name: array[0] for name, array in weights.items()}
    require_layer("model", model)
    signature = Signature.named(model, inputs) if inputs else Signature.unnamed(model, width)
    _trace_with(weights, model, signature)
    return signature


def read_sizes(header: Mapping[str, Any], of_members: bool = False) -> tuple[Any, int, Any]:
    """The input width (None unless X is a matrix), the batch size and the seed."""
    for seed in header["seed"] if of_members else [header["seed"]]:
        require_integer("its seed", seed, least=0)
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
    """Requires exactly the parameters of a model with one output and no named input, and returns its width."""
    return _trace_with(weights, model, Signature.unnamed(model, input_width)).width


def _trace_with(weights: Mapping[str, NDArray[Any]], model: nn.Layer, signature: Signature) -> Returned:
    """Requires exactly the model's parameters, and returns what the model does in training.

    Tracing allocates nothing, so a description that claims more than the file holds is refused at no cost.
    """
    parameters, sample = _SavedOnly(weights), signature.sample()
    returned = [signature.forward(model, nn.Scope(x, parameters=parameters), sample) for x in (True, False)]
    if unused := sorted(weights.keys() - parameters.keys()):
        raise InputError(f"The file has parameters that the model lacks: {', '.join(unused)}.")
    return returned[0]
