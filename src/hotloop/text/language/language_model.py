"""`hl.LanguageModel`: a decoder with its tokenizer, trained from nothing or from a pretrained one."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import chain
from queue import SimpleQueue
from typing import Any, Self

from hotloop.data.deferred import deferred
from hotloop.engine.saving import check_weights
from hotloop.engine.training.best_epoch import unchanged_by_failure
from hotloop.engine.training.progress import Epoch
from hotloop.errors import InputError
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.storage.model_file import ModelFile, grouped, interpreting
from hotloop.text.language import new_model
from hotloop.text.language.examples import as_examples, as_prompt, as_prompts, require_text
from hotloop.text.language.fitted import Fitted, decoder_of
from hotloop.text.language.recipe import OF_THE_SHAPE, Settings, window_length
from hotloop.text.language.training import Run, Start, as_begun
from hotloop.text.model import NotFittedError, TextModel
from hotloop.text.pretrained.folder import write_language_model
from hotloop.text.pretrained.model import Pretrained, open_pretrained
from hotloop.text.pretrained.tokenizer import export_with_tokenizer
from hotloop.text.training import train


class LanguageModel(TextModel):
    """Continues text. A setting that is None follows the size of the corpus, and the device.

    pretrained: a GPT-2, Llama or Qwen2 model, by its name on the Hugging Face Hub or its folder. It generates with no
        `fit`. With None, `fit` learns a vocabulary and a model from nothing.
    width, heads, layers, feed_forward, vocab_size: the shape of a model from nothing, and the most subwords it has.
    dropout, epochs: the rate of dropout, and the passes over the text.
    batch_tokens: about how many tokens are in a batch.
    learning_rate, weight_decay: of Muon for a model from nothing, and otherwise of AdamW. The rate is the peak.
    max_length: the tokens in a window. Longer texts are cut into several. For a model from nothing, it is also the most
        that a prompt and its continuation can have together.
    lora: trains only additions of this rank to a pretrained model, and merges them in when `fit` ends.
    validation_fraction: the share that is held out to choose the epoch, if `fit` gets no `validation`. It may be 0.
    warm_start: `fit` goes on from the present weights and vocabulary, if there are any.
    random_state: decides the initial weights, the shuffles and the dropout masks. None draws one.
    verbose: shows progress on standard error.
    device, precision, deterministic: as for `hl.Trainer`.

    After `fit`, `summary_` holds the counts of tokens, the settings as chosen, each epoch's losses, and the times.
    """

    def __init__(
        self,
        *,
        pretrained: PathLike | None = None,
        width: int | None = None,
        heads: int | None = None,
        layers: int | None = None,
        feed_forward: int | None = None,
        vocab_size: int | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_tokens: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        max_length: int | None = None,
        lora: int | None = None,
        validation_fraction: float | None = None,
        warm_start: bool = False,
        random_state: int | None = None,
        verbose: bool = False,
        device: str = "auto",
        precision: str = "auto",
        deterministic: bool = False,
    ) -> None:
        shape, course = (width, heads, layers, feed_forward, vocab_size), (dropout, epochs, batch_tokens)
        self._settings = Settings(*shape, *course, learning_rate, weight_decay, max_length, lora, validation_fraction)
        if not isinstance(pretrained, str | os.PathLike | None):
            raise InputError(f"pretrained must be a name on the Hugging Face Hub, or a folder, got {pretrained!r}.")
        for name in OF_THE_SHAPE:
            if pretrained is not None and getattr(self._settings, name) is not None:
                raise InputError(f"A pretrained model has its own {name}. Leave out either {name} or pretrained.")
        super().__init__(random_state, verbose, device, precision, deterministic)
        self.pretrained, self.warm_start = pretrained, bool(warm_start)
        self.summary_: dict[str, Any] = {}
        self._fitted: Fitted | None = None

    def set_params(self, **changes: Any) -> Self:
        """Changes settings for the next `fit`, and returns this model. Another `pretrained` drops the present weights.

        changes: any keywords of the constructor but `device`, `precision` and `deterministic`.
        """
        own = {"pretrained": self.pretrained, **asdict(self._settings)}
        changed = LanguageModel(**self._keywords(own, changes), **self._placement)
        if changed.pretrained == self.pretrained:
            changed._fitted, changed.summary_ = self._fitted, self.summary_
        vars(self).update(vars(changed))
        return self

    def fit(
        self,
        documents: Iterable[Any],
        *,
        validation: Iterable[Any] | None = None,
        on_epoch: Callable[[Epoch], object] | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        max_seconds: float | None = None,
        target_loss: float | None = None,
    ) -> "LanguageModel":
        """Trains from the pretrained weights or from nothing, unless `warm_start` is set, and returns this model.

        documents: each is a string of any length, a `(prompt, answer)`, or a conversation: a list of dicts with a
            "role" and a "content". Of the last two, only the answers count in the loss.
        validation: more of those, in place of a held-out share. The weights of the best epoch on them are kept.
        on_epoch, checkpoint, max_seconds, target_loss: as for `Trainer.fit`. `on_epoch` may call `generate`.
        resume: goes on with the run in `checkpoint`. Give the same settings and documents as the first time.
        """
        settings = self._settings
        if checkpoint is not None:
            require_writable(checkpoint)
        if resume:
            settings = as_begun(settings, checkpoint)
        examples = as_examples(documents, "documents")
        held_out = None if validation is None else as_examples(validation, "validation")
        require_text(examples, "documents")
        if held_out is not None:
            require_text(held_out, "validation")
        start = self._start()
        run = Run(start, examples, held_out, settings, self._seed, self._placement)
        self._announce(run.facts, start is None)
        del start
        options = {"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss}
        fit = partial(run.fit, on_epoch=on_epoch, verbose=self._verbose, **options)
        with unchanged_by_failure(self):
            fitted = self._fitted = run.fitted
            self.summary_ = run.facts
            self.summary_ = run.facts | train(fitted.trainer, fit)
            if settings.lora is not None:
                self._adopt(_start_from(fitted))
        return self

    def generate(
        self,
        prompts: Iterable[Any],
        max_tokens: int | None = None,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        beam: int = 1,
        length_penalty: float = 1.0,
        stop: str | Iterable[str] | None = None,
    ) -> list[str]:
        """The continuation of each prompt, without the prompt. It ends at any of the model's end tokens.

        prompts: each is a string, or a list of messages for the model's chat template.
        max_tokens: the most new tokens. By default 200, or as many as the model has room for.
        temperature: above 0, samples. At 0 it takes the likeliest token.
        top_k, top_p: sample only from so many best tokens, and of those from the fewest with this share.
        seed: with a prompt's place in the list, decides its sample. None draws one.
        beam, length_penalty: keeps so many hypotheses, ranked by log probability over `length ** length_penalty`.
        stop: a string, or several. A continuation ends before the first that it holds.
        """
        search = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        checked = as_prompts(prompts)
        search |= {"beam": beam, "length_penalty": length_penalty}
        return self.fitted_.generate(checked, max_tokens, stop, search)

    def stream(
        self,
        prompt: Any,
        max_tokens: int | None = None,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
    ) -> Iterator[str]:
        """One prompt's continuation in pieces of whole characters, each as soon as it is made.

        Joined, they are what `generate` gives. Closing the iterator, or dropping it, ends the work.

        prompt, max_tokens, temperature, top_k, top_p, seed, stop: as for `generate`, with a single prompt.
        """
        search = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        checked = as_prompt(prompt)
        return _as_they_come(partial(self.fitted_.generate, [checked], max_tokens, stop, search))

    def evaluate(self, documents: Iterable[Any]) -> dict[str, float]:
        """The mean `loss` of a token in nats, its `perplexity`, and the `bits_per_byte` of the text in UTF-8.

        Each token is predicted once, and so is the end of each text. A text longer than `max_length` is read in
        windows that overlap by half.

        documents: as for `fit`.
        """
        examples = as_examples(documents, "documents")
        require_text(examples, "documents")
        return self.fitted_.evaluate(examples, window_length(self._settings, self.fitted_.model))

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes the model as a `folder` that Transformers loads. One that was trained from nothing is a Llama."""
        write_language_model(folder, self.fitted_.model, self.fitted_.parameters())

    def export(self, path: PathLike) -> str:
        """Writes the model as ONNX, and returns a line that says what it wrote.

        path: of the file. Beside `NAME.onnx` comes `NAME-tokenizer.json`.
        """
        return export_with_tokenizer(path, self.fitted_.trainer.export, self.fitted_.model.tokenizer.inner.to_str())

    @property
    def fitted_(self) -> Fitted:
        """The tokenizer and the weights. Its fields may change in a later release."""
        if self._fitted is None and (start := self._start()):
            self._adopt(start)
        if self._fitted is None:
            raise NotFittedError("This LanguageModel is not fitted yet. Call fit first, or give it pretrained.")
        return self._fitted

    def __repr__(self) -> str:
        given = {"pretrained": self.pretrained, **asdict(self._settings)}
        return f"LanguageModel({', '.join(f'{name}={x!r}' for name, x in given.items() if x is not None)})"

    def _start(self) -> Start | None:
        if self.warm_start and self._fitted:
            return _start_from(self._fitted)
        if self.pretrained is None:
            return None
        model, tensors = open_pretrained(self.pretrained, check=decoder_of)
        links = chain(model.architecture.links(), model.architecture.language_links())
        return Start(model, tensors.parameters(links), has_own_vocabulary=False)

    def _adopt(self, start: Start) -> None:
        self._fitted = Fitted.with_weights(start.model, start.weights, start.has_own_vocabulary, self._placement)

    def _announce(self, facts: Mapping[str, Any], is_new: bool) -> None:
        counts = f"{facts['tokens']:,} tokens to learn and {facts['validation_tokens']:,} to validate"
        self._say(f"{counts}, on {self.device} in {self.precision}")
        self._say("  ".join(f"{name} {value:g}" for name, value in facts["settings"].items()))
        if is_new and self.device == "cpu" and not (self._settings.width and self._settings.epochs):
            self._say("On a CPU the defaults are a smaller model and a shorter run than on a GPU.")

    def _has_weights(self) -> bool:
        return self._fitted is not None

    def _as_file(self) -> ModelFile:
        fitted = self.fitted_
        header = {
            "pretrained": None if self.pretrained is None else os.fspath(self.pretrained),
            "settings": asdict(self._settings),
            "warm_start": self.warm_start,
            "random_state": self._seed,
            "name": fitted.model.name,
            "has_own_vocabulary": fitted.has_own_vocabulary,
            "summary": self.summary_,
        }
        tensors = fitted.model.as_tensors() | grouped("parameter", fitted.parameters())
        return ModelFile("The pickle", "language-model", header, tensors)

    @classmethod
    def _read(cls, file: ModelFile, placement: Mapping[str, Any]) -> Self:
        header, weights = file.header, file.group("parameter")
        opened = cls(**placement)
        with interpreting(file.path):
            others = {name: header[name] for name in ("pretrained", "warm_start", "random_state")}
            opened.set_params(**header["settings"], **others).summary_ = dict(header["summary"])
            model = Pretrained.from_file(str(header["name"]), file)
            check_weights(decoder_of(model), None, weights)
            has_own_vocabulary = bool(header["has_own_vocabulary"])
            if has_own_vocabulary and new_model.subwords_of(model).size != model.architecture.vocab_size:
                raise InputError("its model does not match its vocabulary.")
            opened._adopt(Start(model, deferred(weights), has_own_vocabulary))
        return opened


def _start_from(fitted: Fitted) -> Start:
    return Start(fitted.model, deferred(fitted.parameters()), fitted.has_own_vocabulary)


def _as_they_come(generate: Callable[[Callable[[str], bool]], object]) -> Iterator[str]:
    """`generate` calls back with each piece, so it runs in a thread of its own."""
    pieces: SimpleQueue[str | None] = SimpleQueue()
    is_unwanted = threading.Event()

    def hand_over(piece: str) -> bool:
        pieces.put(piece)
        return is_unwanted.is_set()

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(generate, hand_over)
        work.add_done_callback(lambda _: pieces.put(None))
        try:
            yield from filter(None, iter(pieces.get, None))
        finally:
            is_unwanted.set()
        work.result()
