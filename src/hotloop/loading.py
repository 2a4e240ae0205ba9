"""`hl.load`: opens any model file."""

import os
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, TypeVar

from hotloop.errors import FileError, InputError
from hotloop.messages import with_article
from hotloop.nn import Layer, Loss
from hotloop.optim import Optimizer
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import read_model

Model = TypeVar("Model")

# Each kind's `loader(file, placement, given)`, by name, so that one kind does not wait for another's imports.
_LOADERS = {
    "trainer": "hotloop.engine.trainer:Trainer._from_file",
    "classifier": "hotloop.tables.estimators:MLPClassifier._from_file",
    "regressor": "hotloop.tables.estimators:MLPRegressor._from_file",
    "text-classifier": "hotloop.text.classification.classifier:TextClassifier._from_file",
    "language-model": "hotloop.text.language.language_model:LanguageModel._from_file",
    "ensemble classifier": "hotloop.tables.ensemble.estimators:EnsembleClassifier._from_file",
    "ensemble regressor": "hotloop.tables.ensemble.estimators:EnsembleRegressor._from_file",
    "translator": "hotloop.text.translation.translator:Translator._from_file",
    "embedder": "hotloop.text.embedding.embedder:Embedder._from_file",
}


def embedder_type() -> Any:
    """`hl.Embedder`, for the models of tables that hold one."""
    return resolve_name(_LOADERS["embedder"].removesuffix("._from_file"))


def load(
    path: PathLike,
    *,
    device: str = "auto",
    precision: str = "auto",
    deterministic: bool = False,
    model: Layer | None = None,
    loss: str | Loss | Mapping[str, str | Loss] | None = None,
    optimizer: Optimizer | None = None,
) -> Any:
    """The Trainer, estimator or model of text that was saved at `path`. Loading runs no code from the file.

    device, precision, deterministic: how it runs from now on, wherever it was trained.
    model, loss, optimizer: replace a Trainer's saved ones. They are required where the saved one held your own code.
    """
    file = read_model(path)
    if file.kind == "checkpoint":
        raise FileError(f"{file.path} is the checkpoint of a run, not a model. Resume the run, and save its model.")
    if file.kind not in _LOADERS:
        raise FileError(f"{file.path} holds a {file.kind!r}, which this release cannot open. Upgrade hotloop.")
    placement = {"device": device, "precision": precision, "deterministic": deterministic}
    parts = {"model": model, "loss": loss, "optimizer": optimizer}
    given = {name: part for name, part in parts.items() if part is not None}
    return resolve_name(_LOADERS[file.kind])(file, placement, given)


def load_as(kind: type[Model], wanted: str, path: PathLike, **placement: Any) -> Model:
    """For a command that takes one `kind` of model, which is `wanted` in words."""
    model = load(path, **placement)
    if not isinstance(model, kind):
        raise _of_another_kind(model, wanted, path)
    return model


def load_with(classes: Mapping[str, Any], wanted: str, path: PathLike, **placement: Any) -> Any:
    """As `load_as`, for a command that has its own class for each kind of file that it takes."""
    file = read_model(path)
    if file.kind not in classes:
        raise _of_another_kind(load(path, **placement), wanted, path)
    return classes[file.kind]._from_file(file, placement, {})


def _of_another_kind(model: object, wanted: str, path: PathLike) -> InputError:
    return InputError(f"{path} holds {with_article(type(model).__name__)}, and not {wanted}.")


def names_a_file(name: str) -> bool:
    """Whether a command's argument means a model file, and not a folder or a model on the Hugging Face Hub."""
    return os.path.isfile(name) or (name.endswith(".safetensors") and not os.path.isdir(name))
