"""`hl.Translator`: a Transformer with its vocabulary, from text to text."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any
from unicodedata import normalize

import numpy as np

from hotloop import nn
from hotloop.backends import choose_backend
from hotloop.engine.saving import check_weights, read_part
from hotloop.engine.trainer import Trainer
from hotloop.engine.training.checkpoint import planned_epochs
from hotloop.engine.training.progress import Epoch, report
from hotloop.errors import InputError, require_integer
from hotloop.nn.description import describe
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.storage.model_file import ModelFile, grouped, interpreting, write_model
from hotloop.text.corpus import as_pairs, corpus_of, encode, filled, learn_subwords, line_numbers
from hotloop.text.recipe import LONGEST_LINE, Settings, recipe_for
from hotloop.text.subwords import Subwords, as_lines
from hotloop.text.training import train


class NotFittedError(InputError, AttributeError):
    """A translator was used before `fit`."""


@dataclass(frozen=True)
class Fitted:
    """A translation has at most `slack` tokens more than twice its source's, and at most `max_length`."""

    trainer: Trainer
    subwords: Subwords
    slack: int
    max_length: int


class Translator:
    """Learns to turn one line of text into another. A setting that is None follows the size of the corpus.

    width, heads, layers, feed_forward: the shape of the Transformer. The encoder and the decoder each have `layers`.
    vocab_size: the most subwords in the vocabulary, which both sides share.
    dropout, epochs: the rate of dropout, and the passes over the pairs.
    batch_tokens: about how many tokens of the longer side are in a batch.
    learning_rate: AdamW's peak rate, between a warm-up and a linear decay.
    max_length: the most tokens in a line. Longer pairs are skipped in training, and longer sources are cut.
    random_state: decides the initial weights, the shuffles and the dropout masks. None draws one.
    verbose: shows progress on standard error.
    device, precision, deterministic: as for `hl.Trainer`.

    After `fit`, `summary_` holds the counts of pairs, the settings as chosen, each epoch's losses, and the times.
    """

    def __init__(
        self,
        *,
        width: int | None = None,
        heads: int | None = None,
        layers: int | None = None,
        feed_forward: int | None = None,
        vocab_size: int | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_tokens: int | None = None,
        learning_rate: float | None = None,
        max_length: int = 256,
        random_state: int | None = None,
        verbose: bool = False,
        device: str = "auto",
        precision: str = "auto",
        deterministic: bool = False,
    ) -> None:
        shape = width, heads, layers, feed_forward, vocab_size
        self._settings = Settings(*shape, dropout, epochs, batch_tokens, learning_rate, max_length)
        if random_state is not None:
            require_integer("random_state", random_state, least=0)
        self._seed, self._verbose = random_state, verbose
        backend = choose_backend(device, precision)
        self.device, self.precision = backend.device, backend.precision
        self._placement: dict[str, Any] = {
            "device": self.device,
            "precision": self.precision,
            "deterministic": deterministic,
        }
        self._fitted: Fitted | None = None

    def fit(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        validation: tuple[Iterable[str], Iterable[str]] | None = None,
        on_epoch: Callable[[Epoch], object] | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        max_seconds: float | None = None,
        target_loss: float | None = None,
    ) -> "Translator":
        """Learns a vocabulary and a model afresh, and returns this translator.

        sources, targets: a line of text for each side of each pair. A pair with an empty or too long side is skipped.
        validation: held-out `(sources, targets)`. The weights of the epoch with the lowest loss on them are kept.
        on_epoch, checkpoint, max_seconds, target_loss: as for `Trainer.fit`.
        resume: goes on with the run in `checkpoint`. Give the same settings and pairs as the first time.
        """
        settings = self._settings
        if checkpoint is not None:
            require_writable(checkpoint)
        if resume:
            planned = planned_epochs(checkpoint)
            settings = replace(settings, epochs=settings.epochs or planned)
        if validation is not None and (not isinstance(validation, tuple | list) or len(validation) != 2):
            raise InputError("validation must be two lists of strings: (sources, targets).")
        pairs = as_pairs(sources, targets)
        held_out = as_pairs(*validation, "validation ") if validation else None
        subwords = learn_subwords(pairs, settings)
        limit = settings.max_length
        corpus = corpus_of(pairs, subwords, limit, "training")
        validation_corpus = corpus_of(held_out, subwords, limit, "validation") if held_out else None
        recipe = recipe_for(settings, subwords.size, corpus.pairs, corpus.tokens)
        trainer = Trainer(
            recipe.model,
            recipe.loss,
            recipe.optimizer,
            batch_tokens=recipe.batch_tokens,
            seed=self._seed,
            **self._placement,
        )
        chosen = recipe.chosen() | {"max_length": limit}
        self._say(f"{corpus.pairs:,} pairs, on {self.device} in {self.precision}")
        self._say("  ".join(f"{name} {value:g}" for name, value in chosen.items()))
        run = {"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss}
        course = train(
            trainer, corpus, validation_corpus, recipe.epochs, on_epoch=on_epoch, verbose=self._verbose, **run
        )
        counts = {"pairs": corpus.pairs, "skipped_empty": corpus.empty, "skipped_long": corpus.too_long}
        self.summary_: dict[str, Any] = {**counts, "settings": chosen, **course}
        self._fitted = Fitted(trainer, subwords, corpus.slack, limit)
        return self

    def translate(
        self,
        sources: Iterable[str],
        *,
        beam: int | None = None,
        length_penalty: float = 1.0,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> list[str]:
        """A line for each source, and an empty one for an empty source.

        sources: lines of text. Only the first `max_length` tokens of each are translated.
        beam: the hypotheses kept. 1 is greedy. By default 4, or 1 when sampling.
        length_penalty: hypotheses are ranked by log probability over `length ** length_penalty`.
        temperature: above 0, samples in place of searching.
        top_k, top_p: sample only from so many best tokens, and of those from the fewest with this share.
        seed: with a line's place among the non-empty ones, decides its sample. None draws one.
        """
        if beam is None:
            beam = 1 if temperature else 4
        fitted = self.fitted_
        subwords, limit = fitted.subwords, fitted.max_length
        encoded = encode(subwords, as_lines(sources, "sources"), limit)
        if encoded.longest > limit:
            lines = line_numbers(encoded.lengths > limit)
            warnings.warn(f"Only the first {limit} tokens are translated of {lines}.", stacklevel=2)
        places = np.flatnonzero(encoded.lengths)
        inputs = subwords.closed(encoded.select(places, limit))
        outputs = fitted.trainer.generate(
            inputs,
            start_id=subwords.boundary,
            end_id=subwords.boundary,
            max_length=np.minimum(2 * inputs.lengths + fitted.slack, limit),
            beam=beam,
            length_penalty=length_penalty,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
        )
        translations = [""] * len(encoded.lengths)
        for place, text in zip(places, subwords.decode(outputs), strict=True):
            translations[place] = " ".join(text.splitlines())
        return translations

    def evaluate(
        self, sources: Iterable[str], targets: Iterable[str], *, beam: int = 4, length_penalty: float = 1.0
    ) -> dict[str, float]:
        """sacreBLEU's `bleu` and `chrf` with its default settings, from 0 to 100, and the share that is `exact`.

        sources, targets: the lines to translate, and a reference for each. A pair with an empty side is skipped.
        beam, length_penalty: as for `translate`.
        """
        from sacrebleu.metrics import BLEU, CHRF

        pairs = as_pairs(sources, targets)
        scored = np.flatnonzero(filled(pairs, "test")[0])
        if not len(scored):
            raise InputError("There are no pairs with text on both sides to evaluate on.")
        translations = self.translate(pairs.sources, beam=beam, length_penalty=length_penalty)
        outputs = [translations[place] for place in scored]
        references = [normalize("NFC", pairs.targets[place]).strip() for place in scored]
        return {
            "bleu": BLEU(force=True).corpus_score(outputs, [references]).score,
            "chrf": CHRF().corpus_score(outputs, [references]).score,
            "exact": sum(map(str.__eq__, outputs, references)) / len(scored),
        }

    def save(self, path: PathLike) -> None:
        """Writes the vocabulary, the settings and the weights to one file at `path`, which `hl.load` opens."""
        file = self._as_file()
        write_model(path, file.kind, file.header, file.tensors)

    @property
    def fitted_(self) -> Fitted:
        """All that `fit` has learned. Its fields may change in a later release."""
        if self._fitted is None:
            raise NotFittedError("This Translator is not fitted yet. Call fit first, or open a saved one with hl.load.")
        return self._fitted

    def __repr__(self) -> str:
        given = {name: value for name, value in asdict(self._settings).items() if value != getattr(Settings, name)}
        return f"Translator({', '.join(f'{name}={value!r}' for name, value in given.items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what a file would, and opens on whatever device is there."""
        if self._fitted is None:
            return object.__new__, (type(self),), self.__dict__
        return type(self)._from_file, (self._as_file(), {}, {})

    def _as_file(self) -> ModelFile:
        fitted = self.fitted_
        header = {
            "settings": asdict(self._settings),
            "random_state": self._seed,
            "model": describe(fitted.trainer.model, nn),
            "merges": fitted.subwords.merges,
            "slack": fitted.slack,
            "summary": self.summary_,
        }
        return ModelFile("The pickle", "translator", header, grouped("parameter", fitted.trainer.parameters()))

    @classmethod
    def _from_file(cls, file: ModelFile, placement: Mapping[str, Any], given: Mapping[str, Any]) -> "Translator":
        if given:
            raise InputError(f"{file.path} holds a Translator, whose {' and '.join(given)} cannot be replaced.")
        header, weights = file.header, file.group("parameter")
        with interpreting(file.path):
            settings = Settings(**header["settings"])
            summary = dict(header["summary"])
            model = read_part(header, "model")
            subwords = Subwords(header["merges"])
            seed, slack = header["random_state"], header["slack"]
            require_integer("its random_state", seed or 0, least=0)
            require_integer("its slack", slack)
            if not isinstance(model, nn.Transformer) or check_weights(model, None, weights) != subwords.size:
                raise InputError("its model does not match its vocabulary.")
        translator = cls(**asdict(settings), random_state=seed, **placement)
        trainer = Trainer(model, "cross_entropy", seed=0, **translator._placement)
        trainer.set_parameters(weights)
        translator._fitted = Fitted(trainer.build(), subwords, min(slack, LONGEST_LINE), settings.max_length)
        translator.summary_ = summary
        return translator

    def _say(self, message: str) -> None:
        if self._verbose:
            report(message)
