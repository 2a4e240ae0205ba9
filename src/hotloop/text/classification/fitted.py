"""A classifier that is ready to predict: its tokenizer, its labels, and its weights on a device."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.data.deferred import Deferred, deferred
from hotloop.data.threads import ahead
from hotloop.engine.trainer import Trainer
from hotloop.errors import require_integer
from hotloop.scoring.classes import Classes
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import ModelFile, grouped
from hotloop.text.pretrained.architecture import Architecture, Classifier
from hotloop.text.pretrained.folder import write_classifier
from hotloop.text.pretrained.links import Link, require_parameters
from hotloop.text.pretrained.model import Pretrained
from hotloop.text.pretrained.tokenizer import warn_of_cuts
from hotloop.text.pretrained.tuning import merged

_TEXTS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Columns:
    """Where the texts and the labels were in the file that a model was trained on."""

    text: str
    target: str


@dataclass(frozen=True)
class Fitted:
    """placement: the device, the precision and `deterministic` that `trainer` was asked for."""

    pretrained: Pretrained
    classes: Classes
    max_length: int
    trainer: Trainer
    placement: Mapping[str, Any]
    columns: Columns | None = None

    @classmethod
    def place(
        cls,
        pretrained: Pretrained,
        classes: Classes,
        max_length: int,
        weights: Mapping[str, Deferred],
        placement: Mapping[str, Any],
    ) -> Self:
        architecture = pretrained.architecture
        model = Classifier(architecture.body, architecture.head, len(classes.labels))
        trainer = Trainer(model, "cross_entropy", seed=0, **placement)
        trainer.set_parameters(weights)
        return cls(pretrained, classes, max_length, trainer.build(), placement)

    def placed(self, placement: Mapping[str, Any]) -> Self:
        """The plain model, with nothing of a training: neither LoRA's additions nor an optimizer's state."""
        plain = self.place(self.pretrained, self.classes, self.max_length, deferred(self.parameters()), placement)
        return replace(plain, columns=self.columns)

    def parameters(self) -> dict[str, NDArray[np.float32]]:
        """Those of the plain model."""
        assert isinstance(self.trainer.model, Classifier)
        return merged(self.trainer.model.body, self.trainer.parameters())

    def outputs(self, parts: Iterable[list[str]]) -> Iterator[NDArray[Any]]:
        """As `Classes` takes them, for one run of texts after another. Texts that were cut get one warning."""
        pieces = (x[start : start + _TEXTS_AT_ONCE] for x in parts for start in range(0, len(x), _TEXTS_AT_ONCE))
        cut = count = 0
        for tokens, cut_here in ahead(partial(self.pretrained.tokenizer.encode, limit=self.max_length), pieces):
            logits = self.trainer.predict((tokens,))
            yield np.diff(logits) if self.classes.outputs == 1 else logits
            cut, count = cut + cut_here, count + len(logits)
        warn_of_cuts(cut, count, self.max_length)

    def write_folder(self, folder: PathLike) -> None:
        """With documents that make Transformers cut texts at `max_length`, and let it pad a batch."""
        model = self.pretrained
        config = dict(model.config.settings)
        settings = {**model.settings("tokenizer_config.json").settings, "model_max_length": self.max_length}
        if config.get("pad_token_id") is None and model.architecture.decoder and (padding := _padding(model)):
            config["pad_token_id"], settings["pad_token"] = padding
        changed = {"config.json": json.dumps(config), "tokenizer_config.json": json.dumps(settings, indent=2)}
        labels = list(map(str, self.classes.labels.tolist()))
        write_classifier(folder, Pretrained(model.name, model.documents | changed), self.parameters(), labels)

    def saved(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """A header and tensors."""
        header = {
            "pretrained": self.pretrained.name,
            "target": self.classes.saved()[0],
            "max_length": self.max_length,
            "columns": self.columns and vars(self.columns),
        }
        return header, self.pretrained.as_tensors() | grouped("parameter", self.parameters())


def _padding(model: Pretrained) -> tuple[int, str] | None:
    """A special token that is not put around a text, since Transformers classifies the last that is no padding."""
    around = model.tokenizer.encode([""])[0].values
    marks = sorted(model.tokenizer.inner.get_added_tokens_decoder().items())
    return next(((number, mark.content) for number, mark in marks if mark.special and number not in around), None)


def read_parts(file: ModelFile) -> tuple[Pretrained, Classes, int, dict[str, Deferred]]:
    """What `Fitted.place` takes, from a file. The parts are checked against each other, and nothing is allocated."""
    header, weights = file.header, file.group("parameter")
    pretrained = Pretrained.from_file(str(header["pretrained"]), file)
    count = len(header["target"]["labels"])
    classes = Classes.restore(file, 1 if count == 2 else count)
    require_parameters(links_of(pretrained.architecture, count), weights)
    require_integer("its max_length", header["max_length"])
    return pretrained, classes, pretrained.length_limit(header["max_length"]), deferred(weights)


def links_of(architecture: Architecture, classes: int) -> Iterator[Link]:
    """Of all of a classifier's parameters."""
    yield from architecture.links()
    yield from architecture.head.hidden_links(architecture.width)
    yield from architecture.head.output_links(architecture.width, classes)
