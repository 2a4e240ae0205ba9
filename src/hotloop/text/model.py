"""What the models of text have in common: where they run, their seed, and their one file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from hotloop.backends import choose_backend
from hotloop.engine.training.progress import report
from hotloop.errors import InputError, require_choice, require_integer
from hotloop.messages import with_article
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import ModelFile, write_model


class NotFittedError(InputError, AttributeError):
    """A model of text was used before `fit`."""


class TextModel(ABC):
    warm_start: bool

    def __init__(
        self, random_state: int | None, verbose: bool, device: str, precision: str, deterministic: bool
    ) -> None:
        if random_state is not None:
            require_integer("random_state", random_state, least=0)
        self._seed, self._verbose = random_state, verbose
        backend = choose_backend(device, precision)
        self.device, self.precision = backend.device, backend.precision
        self._placement: dict[str, Any] = {  # for a Trainer
            "device": self.device,
            "precision": self.precision,
            "deterministic": deterministic,
        }

    def save(self, path: PathLike) -> None:
        """Writes the vocabulary, the settings and the weights to one file at `path`, which `hl.load` opens."""
        file = self._as_file()
        write_model(path, file.kind, file.header, file.tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what a file would, and opens on whatever device is there."""
        if not self._has_weights():
            return object.__new__, (type(self),), self.__dict__
        return type(self)._from_file, (self._as_file(), {}, {})

    @classmethod
    def _from_file(cls, file: ModelFile, placement: Mapping[str, Any], given: Mapping[str, Any]) -> Self:
        if given:
            raise InputError(
                f"{file.path} holds {with_article(cls.__name__)}, whose {' and '.join(given)} cannot be replaced."
            )
        return cls._read(file, placement)

    @abstractmethod
    def _has_weights(self) -> bool: ...

    @abstractmethod
    def _as_file(self) -> ModelFile: ...

    @classmethod
    @abstractmethod
    def _read(cls, file: ModelFile, placement: Mapping[str, Any]) -> Self:
        """The opposite of `_as_file`. `placement` has any of `device`, `precision` and `deterministic`."""

    def _keywords(self, own: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the constructor, apart from the placement, after the `changes` that `set_params` got."""
        given = {**own, "warm_start": self.warm_start, "random_state": self._seed, "verbose": self._verbose}
        for name in changes:
            require_choice("A setting of set_params", name, tuple(given))
        return {**given, **changes}

    def _say(self, message: str) -> None:
        if self._verbose:
            report(message)
