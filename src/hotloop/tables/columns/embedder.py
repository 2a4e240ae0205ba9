"""The pretrained model that gives a table's texts their vectors. It is part of the table's model, and of its file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop import loading
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import ModelFile, grouped


@dataclass(eq=False)
class TextEmbedder:
    """`file` is that of an `hl.Embedder`. `_running` is a copy of it on a device, opened with `_placement`."""

    file: ModelFile
    _placement: Mapping[str, Any] | None = None
    _running: Any = None

    @classmethod
    def pretrained(cls, name: PathLike, placement: Mapping[str, Any]) -> Self:
        where = _for_embedder(placement)
        running = loading.embedder_type()(pretrained=os.fspath(name), normalize=True, **where)
        return cls(running._as_file(), where, running)

    @property
    def name(self) -> str:
        return self.file.header["pretrained"]

    @property
    def dimensions(self) -> int:
        return self._opened().dimensions

    def place(self, placement: Mapping[str, Any]) -> None:
        if (where := _for_embedder(placement)) != self._placement:
            self._placement, self._running = where, None

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        """Vectors with a length of 1."""
        return self._opened().embed(texts)

    def saved(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        return self.file.header, grouped("embedder", self.file.tensors)

    @classmethod
    def restore(cls, file: ModelFile) -> Self:
        return cls(ModelFile(file.path, "embedder", dict(file.header["embedder"]), file.group("embedder")))

    def __getstate__(self) -> dict[str, Any]:
        return {"file": self.file}

    def _opened(self) -> Any:
        if self._running is None:
            self._running = loading.embedder_type()._from_file(self.file, self._placement or {}, {})
        return self._running


def _for_embedder(placement: Mapping[str, Any]) -> dict[str, Any]:
    return {name: placement[name] for name in ("device", "precision", "deterministic")}
