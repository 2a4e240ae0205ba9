"""`fine-tune`: an epoch of a text classifier's training, on texts that are tokenized already.

Each run starts from the same weights and an empty optimizer, and has a constant rate. Engines shuffle and drop out in
their own ways, so they agree only on the whole: in the epoch's mean loss, and in how far the blocks' matrices moved.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

import hotloop as hl
from hotloop.bench.contests.contest import Contest, Entrant, Setting, Way
from hotloop.bench.contests.model_folder import ModelFolder
from hotloop.bench.engines.native import start_again
from hotloop.data.sequences import Flat
from hotloop.errors import InputError, require_integer
from hotloop.jobs.labelled_texts import read_labelled
from hotloop.messages import show
from hotloop.scoring.classes import Classes
from hotloop.tables.files.csv_reader import CsvOptions
from hotloop.text.classification.fitted import Columns
from hotloop.text.classification.recipe import LOSS, Recipe, recipe_for
from hotloop.text.pretrained.architecture import Architecture, Classifier
from hotloop.text.pretrained.links import Link
from hotloop.text.pretrained.model import open_pretrained

_QUICK_TEXTS = 512
_HEAD_DEVIATION = 0.02


def _hotloop(contest: "FineTune", setting: Setting) -> Iterator[Way]:
    model, tensors = open_pretrained(setting.folder)
    architecture = model.architecture
    tokens, _ = model.tokenizer.encode(contest.texts, model.max_length)
    recipe = contest.recipe(architecture, tokens)
    layer = Classifier(architecture.body, architecture.head, contest.classes)
    placement: dict[str, Any] = {"device": setting.device, "precision": setting.precision}
    trainer = hl.Trainer(layer, LOSS, recipe.optimizer, batch_tokens=recipe.batch_tokens, seed=0, **placement)
    first = {name: each.read().astype(np.float32) for name, each in tensors.parameters(architecture.links()).items()}
    first |= {link.name: array for link, array in contest.head(architecture).items()}

    def evidence(epochs: list[Any]) -> dict[str, float]:
        changes = (x - first[name] for name, x in trainer.parameters().items() if name.startswith("blocks."))
        squares = sum(np.square(x, dtype=np.float64).sum() for x in changes if x.ndim == 2)
        return {"loss": epochs[0].loss, "movement": float(squares**0.5)}

    yield Way("packed", partial(trainer.fit, (tokens,), contest.codes), partial(start_again, trainer, first), evidence)


def _torch(contest: "FineTune", setting: Setting, **options: Any) -> Iterator[Way]:
    from hotloop.bench.contests.fine_tune_torch import Tuner

    yield Tuner(contest, setting, **options).way()


_PEER = "torch", "transformers"
_GRAPHED = "the same model under `torch.compile`, with each whole step replayed as a CUDA graph"


@dataclass(frozen=True)
class FineTune(Contest):
    """codes: each text's class number."""

    texts: list[str]
    codes: NDArray[np.int32]
    batch_size: int
    source: str

    name: ClassVar[str] = "fine-tune"
    unit: ClassVar[str] = "texts"
    entrants: ClassVar[Mapping[str, Entrant]] = {
        "hotloop": Entrant(_hotloop, "`hl.Trainer.fit`, with the model and the packed batches of `hl.TextClassifier`"),
        "transformers": Entrant(
            _torch,
            "an eager loop with autocast, SDPA and fused AdamW, on batches that are padded to their longest text",
            _PEER,
        ),
        "torch-dynamic": Entrant(
            partial(_torch, compiled="dynamic", multiple=8), f"{_GRAPHED}, compiled once for any length", _PEER
        ),
        "torch-static": Entrant(
            partial(_torch, compiled="static", multiple=16), f"{_GRAPHED}, compiled for each length", _PEER
        ),
    }

    @classmethod
    def of_file(cls, path: Path, columns: Columns, batch_size: int, model: ModelFolder, quick: bool) -> Self:
        require_integer("--batch-size", batch_size)
        if model.check().architecture.decoder:
            raise InputError(f"bench fine-tune takes a model of BERT's family, and {model.pretrained} is a decoder.")
        rows = read_labelled(path, columns, CsvOptions(), show)
        if quick:
            rows = rows.take(np.random.default_rng(0).permutation(len(rows.texts))[:_QUICK_TEXTS])
        return cls(rows.texts.tolist(), Classes.learn(rows.labels).encode(rows.labels), batch_size, path.name)

    @property
    def amount(self) -> int:
        return len(self.texts)

    @property
    def classes(self) -> int:
        return int(self.codes.max()) + 1

    def recipe(self, architecture: Architecture, tokens: Flat) -> Recipe:
        """The classifier's own, without its warm-up and decay."""
        settings: dict[str, Any] = {"epochs": 1, "batch_size": self.batch_size, "learning_rate": None, "lora": None}
        recipe = recipe_for(architecture, tokens, **settings, has_new_head=True)
        return replace(recipe, optimizer=replace(recipe.optimizer, schedule="constant", warmup_steps=0))

    def head(self, architecture: Architecture) -> dict[Link, NDArray[np.float32]]:
        """The first weights of the head, which are the same in every engine."""
        head, width, generator = architecture.head, architecture.width, np.random.default_rng(0)
        links = head.hidden_links(width) + head.output_links(width, self.classes)
        return {link: _HEAD_DEVIATION * generator.standard_normal(link.shape, np.float32) for link in links}

    def describe(self) -> dict[str, Any]:
        checksum = hashlib.sha256("\n".join(self.texts).encode() + self.codes.tobytes()).hexdigest()
        work = f"An epoch of fine-tuning on {self.amount:,} texts of {self.source}, in batches of {self.batch_size}"
        return {"work": work, "sha256": checksum}

    def reference(self, setting: Setting) -> dict[str, float]:
        """Eager Transformers in IEEE fp32."""
        (way,) = _torch(self, replace(setting, precision="fp32-strict"))
        return way.evidence(way.run())

    def errors(self, evidence: dict[str, float], reference: dict[str, float]) -> dict[str, float]:
        return {name: abs(evidence[name] / wanted - 1) for name, wanted in reference.items()}

    def bounds(self, setting: Setting) -> dict[str, float]:
        """Even a random walk of half the steps, or of half the weights, goes 29% less far."""
        return {"loss": 0.1, "movement": 0.2}
