"""A run in a file, from which another process goes on as if there had been no break.

It is a model file of the kind "checkpoint", and has that file's format number. The tensors are the parameters, each of
the optimizer's slots, and the callback's arrays, all as plain named arrays, so that any device can resume it. Shuffles
and dropout masks follow from the seed and the counts of epochs and steps.
"""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.distributed import world
from hotloop.engine.feeds.examples import Examples
from hotloop.engine.pack.models import MemberModels
from hotloop.engine.training.loop import Loop
from hotloop.engine.training.progress import Epoch, Run
from hotloop.engine.training.update import Cadence
from hotloop.errors import DivergedError, FileError, InputError, require_integer, require_number
from hotloop.nn.description import NotBuiltInError, describe, rebuild
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.storage.model_file import ModelFile, grouped, interpreting, read_model, write_model

_ARRAY = "$array"  # in the callback's state, the key of a reference to a tensor
_ITEMS = {
    "data": "other data",
    "model": "another model",
    "parameters": "another model",
    "loss": "another loss",
    "loss_weights": "other loss weights",
    "optimizer": "another optimizer",
    "groups": "other groups or frozen parameters",
    "accumulate": "another setting of accumulate",
    "average": "another setting of average",
    "validates": "another choice of validation",
    "batch": "another batch size",
    "seed": "another seed",
    "members": "other members",
    "shuffle": "another setting of shuffle",
}


def run_seed(given: int | None, checkpoint: PathLike | None, resume: bool) -> int:
    """The seed of a run: the given one, or else that of the run to resume, or else a new one that all ranks share."""
    if given is not None:
        return given
    if not resume:
        return world().new_seed()
    file = open_checkpoint(checkpoint)
    with interpreting(file.path):
        require_integer("its seed", file.header["identity"]["seed"], least=0)
        return file.header["identity"]["seed"]


def planned_epochs(checkpoint: PathLike | None) -> int:
    file = open_checkpoint(checkpoint)
    with interpreting(file.path):
        require_integer("its epochs", file.header["run"]["epochs"])
        return file.header["run"]["epochs"]


def open_checkpoint(path: PathLike | None) -> ModelFile:
    if path is None:
        raise InputError("resume needs the checkpoint to resume from.")
    file = read_model(path)
    if file.kind != "checkpoint":
        raise FileError(f"{file.path} holds a {file.kind}, and only a checkpoint can be resumed.")
    return file


def identity_of(loop: Loop, examples: Examples, batch: object, seed: int, shuffle: bool) -> dict[str, Any]:
    """What two processes must have in common to work on one run, as JSON."""
    optimizer, terms = loop.update.optimizer, loop.network.objective.terms
    identity = {
        "data": examples.fingerprint(),
        "model": _described(loop.network.model),
        "parameters": {name: parameter.shape for name, parameter in loop.network.store.parameters.items()},
        "loss": _described(terms[None].loss)
        if None in terms
        else [[x.name, _described(x.loss)] for x in terms.values()],
        "loss_weights": {name: term.weight for name, term in terms.items() if term.weight != 1},
        "optimizer": type(optimizer).__name__,
        "groups": [x.names for x in loop.network.groups] + [type(x).__name__ for _, x in optimizer.groups],
        **asdict(loop.update.cadence),
        "batch": batch,
        "seed": seed,
        "members": getattr(loop.network.model, "seed_offsets", None),
        "shuffle": shuffle,
    }
    return json.loads(json.dumps(identity))


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    """How two identities differ, in words. Nothing if they agree."""
    return " and ".join(dict.fromkeys(words for item, words in _ITEMS.items() if one[item] != other[item]))


def _described(part: Any) -> Any:
    try:
        return describe(part.models if isinstance(part, MemberModels) else part, nn)
    except NotBuiltInError:
        return type(part).__name__


class Checkpoint:
    """Saves and restores one run. The user's `callback` goes with it if it has a `state_dict`."""

    def __init__(
        self, path: PathLike, loop: Loop, examples: Examples, identity: Mapping[str, Any], callback: Any
    ) -> None:
        self.path = os.fspath(path)
        self._loop, self._identity = loop, identity
        self._layout = examples.layout
        self._callback = callback if hasattr(callback, "state_dict") else None
        if self._callback is not None and not hasattr(callback, "load_state_dict"):
            raise InputError("on_epoch has a state_dict method, so it needs load_state_dict too.")
        self._first_rate = loop.update.optimizer.learning_rate
        require_writable(path)

    def save(self, run: Run, is_finished: bool) -> None:
        """A failed write ends a run early, while little is lost. It must not cost a finished run its model."""
        loop = self._loop
        tensors: dict[str, NDArray[Any]] = {}
        for group, arrays in loop.update.read_state().items():
            tensors |= grouped(group, arrays)
        members = loop.network.backend.member_axis
        if not np.all([np.isfinite(x).reshape(*members, -1).all(-1) for x in tensors.values()], axis=0).any():
            raise DivergedError(
                f"The weights stopped being finite in epoch {run.latest_epoch}, so training stopped. "
                "Lower the learning rate, set clip_norm, or scale the data."
            )
        if world().rank == 0:
            header = {
                "identity": self._identity,
                "layout": self._layout,
                "run": asdict(run),
                "steps": loop.steps,
                "updates": loop.updates,
                "epochs": loop.epochs,
                "learning_rate": loop.update.optimizer.learning_rate,
                "first_learning_rate": self._first_rate,
                "callback": None if self._callback is None else _packed(self._callback.state_dict(), tensors),
            }
            try:
                write_model(self.path, "checkpoint", header, tensors)
            except FileError as error:
                if not is_finished:
                    raise
                warnings.warn(f"{error} The model is trained, but the checkpoint lacks the run's end.", stacklevel=2)
        world().all_gather(None)  # no rank may end the job, or read the file, before it is whole

    def restore(self, file: ModelFile) -> tuple[Run, bool]:
        """Sets the loop and the callback as they were. Returns the run, and whether the callback says it has ended."""
        loop, header = self._loop, file.header
        with interpreting(file.path):
            # Rebuilt, so that fields which a later release has added take their defaults.
            parts = {part: header["identity"][part] for part in ("model", "loss")}
            parts = {part: _described(rebuild(x, nn)) for part, x in parts.items() if isinstance(x, dict | list)}
            # Format 1 has one rule for all parameters, whose state is enough even if some are frozen now.
            groups = None if loop.update.optimizer.groups else self._identity["groups"]
            earlier = {"groups": groups, "validates": False, "loss_weights": {}, "members": None, **asdict(Cadence())}
            different = differences(earlier | header["identity"] | parts, self._identity)
        if different:
            raise InputError(f"{file.path} is the checkpoint of a run with {different}, so it cannot be resumed here.")
        with interpreting(file.path):
            run = _read_run(header["run"])
            steps, updates, epochs = header["steps"], header.get("updates", header["steps"]), header["epochs"]
            for count in (steps, updates, epochs):
                require_integer("each of its counts", count, least=0)
            arrays = self._arrays(file)
            optimizer = loop.update.optimizer
            if optimizer.learning_rate == header["first_learning_rate"]:  # any other rate is the caller's new wish
                optimizer = optimizer.at_rate(header["learning_rate"])
            state = _unpacked(header["callback"], file.tensors)
            if run.done and header["layout"] != self._layout:
                warnings.warn(
                    f"The data is now divided differently, so epoch {len(run.history) + 1} starts again.", stacklevel=2
                )
                steps += run.done
                updates += loop.updates_in(run.done)
                run = Run(run.epochs, run.first_step + loop.updates_in(run.done), run.history)
            loop.restore(steps, updates, epochs, run.done)
            loop.update.optimizer = optimizer
        loop.update.write_state(arrays)
        ended = self._callback is not None and state is not None and self._callback.load_state_dict(state)
        return run, bool(ended)

    def _arrays(self, file: ModelFile) -> dict[str, dict[str, NDArray[Any]]]:
        groups = {}
        for group, shapes in self._loop.update.state_shapes().items():
            arrays = groups[group] = file.group(group)
            if any(name not in arrays or arrays[name].shape != shape for name, shape in shapes.items()):
                raise InputError(f"its {group.removeprefix('optimizer/')} arrays are not those of its model")
        return groups


def _read_run(fields: Mapping[str, Any]) -> Run:
    history = [
        Epoch(int(x["epoch"]), *(float(x[name]) for name in ("loss", "seconds", "rate"))) for x in fields["history"]
    ]
    for name in ("epochs", "first_step", "done"):
        require_integer(f"its {name}", fields[name], least=0)
    require_number("its seconds", fields["seconds"])
    return Run(
        fields["epochs"], fields["first_step"], history, fields["done"], float(fields["loss"]), fields["seconds"]
    )


def _packed(state: Any, tensors: dict[str, NDArray[Any]]) -> Any:
    """The state as JSON, with each array moved to `tensors`."""
    if isinstance(state, np.ndarray) and state.dtype.kind in "biuf":
        name = f"callback/{len(tensors)}"
        tensors[name] = state
        return {_ARRAY: name, "shape": state.shape}
    if isinstance(state, Mapping):
        if not all(isinstance(key, str) and key != _ARRAY for key in state):
            raise InputError(f"The keys in a state_dict must be strings, got {list(state)!r}.")
        return {key: _packed(value, tensors) for key, value in state.items()}
    return [_packed(value, tensors) for value in state] if isinstance(state, list | tuple) else state


def _unpacked(state: Any, tensors: Mapping[str, NDArray[Any]]) -> Any:
    if isinstance(state, dict):
        if _ARRAY in state:
            return tensors[state[_ARRAY]].reshape(state["shape"]).copy()
        return {key: _unpacked(value, tensors) for key, value in state.items()}
    return [_unpacked(value, tensors) for value in state] if isinstance(state, list) else state
