"""`hl.Embedder`: a pretrained model that gives each text a vector."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.data.deferred import Deferred, deferred
from hotloop.engine.trainer import Trainer
from hotloop.engine.training.best_epoch import unchanged_by_failure
from hotloop.engine.training.checkpoint import planned_epochs
from hotloop.engine.training.progress import Epoch
from hotloop.errors import FileError, InputError, require_choice, require_integer
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.storage.model_file import ModelFile, grouped, interpreting
from hotloop.text.embedding.encoder import Encoder
from hotloop.text.embedding.layers import TOKENS, Contrast, Vectors
from hotloop.text.embedding.pairs import Pairs
from hotloop.text.embedding.pipeline import MODULES, with_pipeline
from hotloop.text.embedding.settings import Settings
from hotloop.text.model import TextModel
from hotloop.text.pretrained import tuning
from hotloop.text.pretrained.folder import write_body
from hotloop.text.pretrained.links import require_parameters
from hotloop.text.pretrained.model import Pretrained, open_pretrained
from hotloop.text.pretrained.tokenizer import export_with_tokenizer, warn_of_cuts
from hotloop.text.subwords import as_lines
from hotloop.text.training import train

_EPOCHS, _BATCH_SIZE = 3, 64


class Embedder(TextModel):
    """Gives each text a vector, as sentence-transformers does. `fit` tunes it on pairs of texts, and is optional.

    pretrained: a name on the Hugging Face Hub, or a folder.
    pooling: "mean", or the "first" or "last" token. By default the model's own, or "mean" if it has none.
    normalize: gives each vector a length of 1. By default as the model says, or False.
    max_length: the most tokens in a text. A longer one is cut, with a warning. By default the model's own.
    prompts: by name, text that `embed` can put before each text, beside the model's own prompts. `fit` and `evaluate`
        use those named "query" and "document".
    epochs: the passes over the pairs, by default 3.
    learning_rate: AdamW's peak rate, between a warm-up and a linear decay. By default it follows the model's size.
    batch_size: about how many pairs are in a batch, by default 64. The others of its batch are a pair's negatives.
    lora: the rank of the additions that are trained in place of all the weights. They are merged in when `fit` ends.
    warm_start: makes `fit` go on from the present weights, and not from the pretrained ones.
    random_state: decides the shuffles and the dropout masks. None draws one.
    verbose: shows progress on standard error.
    device, precision, deterministic: as for `hl.Trainer`.

    After `fit`, `summary_` holds the counts of pairs, the settings as chosen, each epoch's losses, and the times.
    """

    def __init__(
        self,
        *,
        pretrained: PathLike,
        pooling: str | None = None,
        normalize: bool | None = None,
        max_length: int | None = None,
        prompts: Mapping[str, str] | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        lora: int | None = None,
        warm_start: bool = False,
        random_state: int | None = None,
        verbose: bool = False,
        device: str = "auto",
        precision: str = "auto",
        deterministic: bool = False,
    ) -> None:
        self._settings = Settings(pooling, normalize, max_length, prompts, epochs, learning_rate, batch_size, lora)
        super().__init__(random_state, verbose, device, precision, deterministic)
        self.warm_start = bool(warm_start)
        self._model, tensors = open_pretrained(pretrained, check=self._settings.pipeline, needs=[MODULES])
        self._published: dict[str, Deferred] | None = tensors.parameters(self._model.architecture.links())
        self._encoder = self._new_encoder(self._published)

    def set_params(self, **changes: Any) -> Self:
        """Changes settings, and returns this embedder. Those of the vectors, such as `pooling`, hold at once.

        changes: any keywords of the constructor but `pretrained`, `device`, `precision` and `deterministic`.
        """
        given = self._keywords(asdict(self._settings), changes)
        with unchanged_by_failure(self):
            TextModel.__init__(self, given.pop("random_state"), given.pop("verbose"), **self._placement)
            self.warm_start = bool(given.pop("warm_start"))
            self._settings = Settings(**given)
            if self._settings.pipeline(self._model) != self._encoder.pipeline:
                self._encoder = self._new_encoder(self._parameters())
        return self

    def embed(
        self, texts: Iterable[str], *, prompt: str | None = None, prompt_name: str | None = None
    ) -> NDArray[np.float32]:
        """An array with a row for each text, empty ones included.

        texts: a list of strings, or any other iterable of them.
        prompt: goes before each text. By default the model's default prompt does, if it has one.
        prompt_name: chooses one of the model's prompts, such as "query" or "document", in place of `prompt`.
        """
        return self._encoder.embed(as_lines(texts, "texts"), self._prompt(prompt, prompt_name))

    def fit(
        self,
        queries: Iterable[str],
        documents: Iterable[str],
        *,
        validation: tuple[Iterable[str], Iterable[str]] | None = None,
        on_epoch: Callable[[Epoch], object] | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        max_seconds: float | None = None,
        target_loss: float | None = None,
    ) -> "Embedder":
        """Draws each query towards its document and away from the others of its batch, and returns this embedder.

        queries, documents: the two texts of each pair. Either may repeat: pairs that share a text are not each other's
            negatives. A pair with an empty side is skipped.
        validation: held-out `(queries, documents)`. The weights of the epoch with the lowest loss on them are kept.
        on_epoch, checkpoint, max_seconds, target_loss: as for `Trainer.fit`. `on_epoch` may call `embed` or `evaluate`.
        resume: goes on with the run in `checkpoint`. Give the same settings and pairs as the first time.
        """
        if checkpoint is not None:
            require_writable(checkpoint)
        epochs = self._settings.epochs or (planned_epochs(checkpoint) if resume else _EPOCHS)
        if validation is not None and (not isinstance(validation, tuple | list) or len(validation) != 2):
            raise InputError("validation must be two lists of strings: (queries, documents).")
        pairs = Pairs.of(queries, documents, "training")
        X, cut = pairs.inputs(self._encoder, self._pair_prompts())
        held_out, count = None, len(pairs.queries)
        if validation is not None:
            others = Pairs.of(*validation, "validation").shuffled()
            others_X, also_cut = others.inputs(self._encoder, self._pair_prompts())
            held_out, cut, count = (others_X, None), cut + also_cut, count + len(others.queries)
        warn_of_cuts(cut, 2 * count, self._encoder.pipeline.max_length)

        batch_size = self._settings.batch_size or _BATCH_SIZE
        trainer = self._new_trainer(X, epochs, batch_size)
        chosen = {"epochs": epochs, "batch_size": batch_size, "learning_rate": trainer.learning_rate}
        chosen |= tuning.described(self._encoder.pipeline.max_length, self._settings.lora)
        self._say(f"{len(pairs.queries):,} pairs, on {self.device} in {self.precision}")
        self._say("  ".join(f"{name} {value:g}" for name, value in chosen.items()))
        run = {"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss}
        options: dict[str, Any] = {"validation": held_out, "on_epoch": on_epoch, "verbose": self._verbose, **run}
        counts = {"pairs": len(pairs.queries), "skipped_empty": pairs.skipped}
        with unchanged_by_failure(self):
            self._encoder = replace(self._encoder, trainer=trainer)
            self.summary_: dict[str, Any] = {**counts, "settings": chosen}
            self.summary_ |= train(trainer, partial(trainer.fit, X, None, epochs, **options))
            self._encoder = self._new_encoder(self._parameters())  # which frees the optimizer's state
        return self

    def evaluate(self, queries: Iterable[str], documents: Iterable[str]) -> dict[str, float]:
        """How well each query finds its document among all of these, by cosine.

        `accuracy_at_1` and `accuracy_at_10` are the shares of queries with a right document in so many first places,
        and `mrr` is the mean of 1 over the place of the first right one.

        queries, documents: the two texts of each pair. A query that repeats has several right documents.
        """
        return Pairs.of(queries, documents, "test").retrieval(self._encoder, self._pair_prompts())

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a folder that sentence-transformers, Transformers and `pretrained=` load.

        folder: a new or empty one, or that of an earlier model, which is replaced.
        """
        write_body(folder, with_pipeline(self._model, self._encoder.pipeline), self._parameters())

    def export(self, path: PathLike) -> str:
        """Writes the model with its pooling and normalization as ONNX, and returns a line that says what it wrote.

        path: `NAME.onnx`. The tokenizer goes beside it, as `NAME-tokenizer.json`, and cuts texts as `embed` does.
        """
        encoder = self._encoder
        definition = encoder.tokenizer.definition(encoder.pipeline.max_length)
        return export_with_tokenizer(path, partial(encoder.trainer.export, outputs="vectors"), definition)

    @property
    def dimensions(self) -> int:
        """The numbers in each vector."""
        return self._encoder.pipeline.dimensions

    def __repr__(self) -> str:
        given = {name: x for name, x in asdict(self._settings).items() if x != getattr(Settings, name)}
        words = (f"{name}={value!r}" for name, value in ({"pretrained": self._model.name} | given).items())
        return f"Embedder({', '.join(words)})"

    def _stream(
        self, pieces: Iterable[list[str]], prompt: str | None, prompt_name: str | None
    ) -> Iterator[NDArray[np.float32]]:
        """As `embed`, in bounded memory, for `hotloop embed`."""
        return self._encoder.stream(pieces, self._prompt(prompt, prompt_name))

    def _prompt(self, prompt: str | None, name: str | None) -> str:
        pipeline = self._encoder.pipeline
        if prompt is not None and name is not None:
            raise InputError("Give a prompt or the name of one, and not both.")
        if prompt is not None:
            return as_lines([prompt], "prompt")[0]
        if (name := pipeline.default_prompt if name is None else name) is None:
            return ""
        require_choice("The name of a prompt", name, pipeline.prompts)
        return pipeline.prompts[name]

    def _pair_prompts(self) -> tuple[str, str]:
        return self._prompt(None, "query"), self._prompt(None, "document")

    def _layer(self) -> Vectors:
        pipeline = self._settings.pipeline(self._model)
        return Vectors(self._model.architecture.body, pipeline.pooling, pipeline.normalize, pipeline.dimensions)

    def _new_encoder(self, weights: Mapping[str, Any]) -> Encoder:
        pipeline, tokenizer = self._settings.pipeline(self._model), self._model.tokenizer
        trainer = Trainer(self._layer(), {"vectors": "mean"}, inputs={"tokens": TOKENS}, seed=0, **self._placement)
        trainer.set_parameters(deferred(weights))
        return Encoder(trainer.build(), tokenizer.lower_casing() if pipeline.lower_case else tokenizer, pipeline)

    def _new_trainer(self, X: Mapping[str, Any], epochs: int, batch_size: int) -> Trainer:
        """A batch is measured in tokens, since room for the longest texts would be mostly dead rows."""
        settings, count = self._settings, len(X["query_keys"])
        batches = math.ceil(count / batch_size)
        tokens = max(len(X["tokens"].values), len(X["documents"].values))
        usual_rate = tuning.usual_rate(self._model.architecture, settings.lora)
        trainer = Trainer(
            tuning.adapted(Contrast(self._layer()), settings.lora),
            {"loss": "mean"},
            tuning.optimizer_for(settings.learning_rate or usual_rate, epochs * batches),
            batch_size=batch_size,
            batch_tokens=math.ceil(tokens * batch_size / count) if batches > 1 else None,
            seed=self._seed,
            **self._placement,
        )
        trainer.set_parameters(deferred(self._first_weights()))
        return trainer.build(X)

    def _first_weights(self) -> Mapping[str, Any]:
        if self.warm_start or not hasattr(self, "summary_"):
            return self._parameters()
        if self._published is not None:
            return self._published
        try:
            return open_pretrained(self._model.name)[1].parameters(self._model.architecture.links())
        except FileError as error:
            advice = "To go on from the saved ones, call set_params(warm_start=True)"
            raise FileError(
                f"fit starts from the pretrained weights, which the file lacks. {error} {advice}."
            ) from None

    def _parameters(self) -> dict[str, NDArray[np.float32]]:
        trainer = self._encoder.trainer
        return tuning.merged(trainer.model, trainer.parameters())

    def _has_weights(self) -> bool:
        return True

    def _as_file(self) -> ModelFile:
        header = {
            "pretrained": self._model.name,
            "settings": asdict(self._settings),
            "warm_start": bool(self.warm_start),
            "random_state": self._seed,
            "summary": getattr(self, "summary_", None),
        }
        tensors = self._model.as_tensors() | grouped("parameter", self._parameters())
        return ModelFile("The pickle", "embedder", header, tensors)

    @classmethod
    def _read(cls, file: ModelFile, placement: Mapping[str, Any]) -> Self:
        header, weights, embedder = file.header, file.group("parameter"), object.__new__(cls)
        where = {"device": "auto", "precision": "auto", "deterministic": False, **placement}
        TextModel.__init__(embedder, None, False, **where)
        with interpreting(file.path):
            require_integer("its random_state", header["random_state"] or 0, least=0)
            embedder._seed, embedder.warm_start = header["random_state"], bool(header["warm_start"])
            embedder._settings, embedder._published = Settings(**header["settings"]), None
            embedder._model = Pretrained.from_file(str(header["pretrained"]), file)
            require_parameters(embedder._model.architecture.links(), weights)
            if header["summary"] is not None:
                embedder.summary_ = dict(header["summary"])
            embedder._encoder = embedder._new_encoder(weights)
        return embedder
