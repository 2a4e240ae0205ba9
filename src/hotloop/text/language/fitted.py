"""A language model with its weights on a device: what continues prompts and scores text."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.engine.inference.generation import LONGEST_OUTPUT
from hotloop.engine.trainer import Trainer
from hotloop.errors import InputError, require_integer
from hotloop.messages import warn
from hotloop.text.language import new_model
from hotloop.text.language.chat import Chat
from hotloop.text.language.continuation import Continuation
from hotloop.text.language.corpus import IGNORED, corpus_of, opened
from hotloop.text.language.examples import Example, Prompt
from hotloop.text.language.recipe import largest_batch
from hotloop.text.language.tokens import Ids, Tokens
from hotloop.text.pretrained import tuning
from hotloop.text.pretrained.model import Pretrained

USUAL_TOKENS = 200
# Settings of generation_config.json that would change even a greedy continuation, and the values that do not.
_NOT_FOLLOWED = {
    "repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "bad_words_ids": [],
    "suppress_tokens": [],
}


def decoder_of(model: Pretrained) -> nn.Decoder:
    if model.architecture.decoder is None:
        kind = f"{model.name} is a {model.architecture.title} encoder, which cannot continue text"
        raise InputError(f"{kind}. A language model is of the type gpt2, llama or qwen2.")
    return model.architecture.decoder


class Fitted:
    """has_own_vocabulary: `new_model` made it, so the bytes of each token are known."""

    def __init__(self, model: Pretrained, trainer: Trainer, has_own_vocabulary: bool) -> None:
        self.model, self.trainer, self.has_own_vocabulary = model, trainer, has_own_vocabulary
        self.tokens = Tokens(model)
        self.chat = Chat(model, self.tokens)
        self._own_stops = self._stops_of_the_model()

    @classmethod
    def with_weights(
        cls, model: Pretrained, weights: Mapping[str, Any], has_own_vocabulary: bool, placement: Mapping[str, Any]
    ) -> "Fitted":
        batch = largest_batch(model.architecture, placement["device"])
        trainer = Trainer(
            decoder_of(model), "cross_entropy", ignore_label=IGNORED, batch_tokens=batch, seed=0, **placement
        )
        trainer.set_parameters(weights)
        return cls(model, trainer.build(), has_own_vocabulary)

    def parameters(self) -> dict[str, NDArray[np.float32]]:
        return tuning.merged(self.trainer.model, self.trainer.parameters())

    def evaluate(self, examples: Sequence[Example], window: int) -> dict[str, float]:
        corpus = corpus_of(examples, self.tokens, self.chat)
        windows = corpus.windows(window, overlap=True)
        loss = self.trainer.mean_loss((windows.inputs,), windows.labels)
        with np.errstate(over="ignore"):
            perplexity = float(np.exp(loss))
        bits = loss * windows.targets / math.log(2)
        return {"loss": loss, "perplexity": perplexity, "bits_per_byte": bits / corpus.size}

    def prompt_ids(self, prompts: Sequence[Prompt]) -> list[Ids]:
        texts = [x if isinstance(x, str) else self.chat.render(x, awaits_answer=True) for x in prompts]
        encoded = zip(prompts, self.tokens.encode(texts), strict=True)
        return [opened(ids, self.tokens) if isinstance(prompt, str) else ids for prompt, ids in encoded]

    def generate(
        self,
        prompts: Sequence[Prompt],
        max_tokens: int | None,
        stop: Any,
        search: Mapping[str, Any],
        on_text: Callable[[str], object] | None = None,
    ) -> list[str]:
        """`search` is for `Trainer.generate`. `on_text` gets each piece as it is made, and ends its text with True."""
        ids, tokens = self.prompt_ids(prompts), self.tokens
        limits = self._limits(np.array([len(x) for x in ids], np.int64), max_tokens)
        stops = [*_as_stops(stop, "stop"), *self._own_stops]
        ends = [*tokens.ends, *(tokens.controls[x] for x in stops if x in tokens.controls)]
        continuations = [
            Continuation(tokens, stops, isinstance(prompt, str) and not tokens.control_ids.issuperset(own.tolist()))
            for prompt, own in zip(prompts, ids, strict=True)
        ]
        pieces: list[list[str]] = [[] for _ in prompts]

        def keep(place: int, piece: str) -> bool:
            pieces[place].append(piece)
            return bool(on_text and on_text(piece)) or continuations[place].has_stopped

        def read(place: int, new: Ids) -> bool:
            return keep(place, continuations[place].add(new.tolist()))

        self._warn_of_settings_not_followed()
        is_watched = on_text is not None or (bool(stops) and search.get("beam", 1) == 1)
        outputs = self.trainer.generate(
            ids,
            max_length=limits if prompts else 1,
            end_id=ends,
            transitions=self._transitions,
            on_tokens=read if is_watched else None,
            **search,
        )
        for place, output in enumerate(outputs):
            if not is_watched:
                read(place, output)
            keep(place, continuations[place].finish())
        return list(map("".join, pieces))

    def _limits(self, lengths: NDArray[np.int64], max_tokens: int | None) -> NDArray[np.int64]:
        positions = self.model.architecture.positions
        if max_tokens is None:
            limits = np.clip(positions - lengths, 1, USUAL_TOKENS)
        else:
            require_integer("max_tokens", max_tokens, least=0)
            limits = np.full(len(lengths), min(max_tokens, positions))
        for place in np.flatnonzero(lengths + limits > positions)[:1]:
            prompt = f"Prompt {place} (counting from 0)" if len(lengths) > 1 else "The prompt"
            more = max_tokens or int(limits[place])
            raise InputError(
                f"{prompt} has {lengths[place]:,} tokens, and with {more:,} new ones it would need "
                f"{int(lengths[place]) + more:,} positions. The model has {positions:,}. "
                "Shorten the prompt, or ask for fewer tokens."
            )
        if (max_tokens or 0) > LONGEST_OUTPUT:
            raise InputError(f"max_tokens is at most {LONGEST_OUTPUT:,}, got {max_tokens:,}.")
        return limits

    def _stops_of_the_model(self) -> list[str]:
        settings = self.model.settings("generation_config.json")
        return _as_stops(settings.get("stop_strings"), f"stop_strings in {settings.label}")

    def _warn_of_settings_not_followed(self) -> None:
        settings = self.model.settings("generation_config.json")
        for name, idle in _NOT_FOLLOWED.items():
            if settings.get(name, idle) != idle:
                warn(f"{settings.label} sets {name}, which hotloop does not apply.")

    @cached_property
    def _transitions(self) -> NDArray[np.int32] | None:
        """They keep a model from writing bytes that are not UTF-8, which a small one is prone to."""
        return new_model.subwords_of(self.model).transitions if self.has_own_vocabulary else None


def _as_stops(given: Any, name: str) -> list[str]:
    stops = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(stops, list | tuple | set) or not all(isinstance(x, str) and x for x in stops):
        raise InputError(f"{name} must be a string or a list of strings, none of them empty, got {given!r}.")
    return list(stops)
