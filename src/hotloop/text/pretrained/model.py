"""A pretrained model: what its documents say, and the way to its weights."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import FileError, InputError
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import ModelFile, grouped
from hotloop.text.pretrained.config import Config, parsed
from hotloop.text.pretrained.families import architecture_of
from hotloop.text.pretrained.hub import Repository
from hotloop.text.pretrained.tensors import Tensors
from hotloop.text.pretrained.tokenizer import Tokenizer, from_vocabulary


class Pretrained:
    """All of a published model but its weights. It follows from the documents alone, which a model file can hold.

    documents: the text of each of `hub.DOCUMENTS` that it has.
    """

    def __init__(self, name: str, documents: Mapping[str, str]) -> None:
        self.name, self.documents = name, dict(documents)
        if "config.json" not in documents:
            raise FileError(f"{name} has no config.json, so it is not a model in the format of Transformers.")
        self.config = self.settings("config.json")
        self.architecture = architecture_of(self.config)
        self.settings("tokenizer_config.json").require_no_code()

    def settings(self, document: str) -> Config:
        """Those of a document, and none if there is no such one."""
        label = f"{document} of {self.name}"
        return Config(label, parsed(self.documents.get(document, "{}"), label))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.documents["tokenizer.json"], self.settings("tokenizer_config.json"), self.name)

    @property
    def max_length(self) -> int:
        """The most tokens in a text, marks included."""
        stated = self.settings("tokenizer_config.json").number("model_max_length", self.architecture.positions)
        return int(min(stated, self.architecture.positions))

    def length_limit(self, max_length: int | None) -> int:
        """The most tokens in a text: as asked for, or else the model's own."""
        if max_length is None:
            return self.max_length
        fewest, most = self.tokenizer.inner.num_special_tokens_to_add(False) + 1, self.architecture.positions
        if not fewest <= max_length <= most:
            raise InputError(f"max_length must be from {fewest} to {most:,} tokens for {self.name}, got {max_length}.")
        return int(max_length)

    def as_tensors(self) -> dict[str, NDArray[Any]]:
        """For a model file, from which `from_file` reads it."""
        return grouped("document", {path: np.frombuffer(x.encode(), np.uint8) for path, x in self.documents.items()})

    @classmethod
    def from_file(cls, name: str, file: ModelFile) -> "Pretrained":
        return cls(name, {path: array.tobytes().decode() for path, array in file.group("document").items()})


def open_pretrained(
    name: PathLike, check: Callable[[Pretrained], object] = lambda _: None, needs: Sequence[str] = ()
) -> tuple[Pretrained, Tensors]:
    """From a name on the Hugging Face Hub or a folder. A model that is refused has had no weights downloaded.

    check: may refuse it too.
    needs: documents whose absence would change the result. A cache that another library filled may just lack them.
    """
    repository = Repository.open(name)
    repository.files(*needs)
    model = Pretrained(repository.name, repository.documents())
    if "tokenizer.json" not in model.documents:
        settings = model.settings("tokenizer_config.json")
        model.documents["tokenizer.json"] = from_vocabulary(repository, model.config, settings)
    check(model)
    architecture, aliases = model.architecture, {}
    if architecture.decoder and architecture.decoder.tie_embeddings:
        aliases[next(architecture.links()).parts[0].name] = "lm_head.weight"
    return model, Tensors(repository, architecture.prefix, aliases)
