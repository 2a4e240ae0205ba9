"""A language model's tokens: text as ids and back, and the control tokens that start and end a text."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import FileError
from hotloop.text.pretrained.model import Pretrained
from hotloop.text.pretrained.tokenizer import Tokenizer

Ids = NDArray[np.int32]

CUT = "\ud800"  # marks a place that no token may span. It is half of a surrogate pair, so no valid text holds it.
_PART = 1 << 13  # characters. A long text is tokenized in parts, which run side by side and bound the memory.
_PARTS_AT_ONCE = 2048
_END_OF_WORD = re.compile(r"(?<=\w)\s")


def parts_of(text: str) -> Iterator[str]:
    """A long text in parts, cut where a word ends so that the tokens are those of the whole."""
    start = 0
    while len(text) - start > 2 * _PART:
        found = _END_OF_WORD.search(text, start + _PART, start + 2 * _PART)
        stop = found.start() if found else start + _PART
        yield text[start:stop]
        start = stop
    yield text[start:]


class Tokens:
    """
    controls: the id of each control token, such as `<|im_end|>`, by its spelling.
    opening: what the tokenizer puts before any text, which may be nothing.
    start: what comes before a text that nothing else precedes, so that its first token can be predicted.
    ends: any of these ends a continuation. The first is the one that training puts after a text.
    """

    def __init__(self, model: Pretrained) -> None:
        self._model, self._inner = model, model.tokenizer.inner
        added = self._inner.get_added_tokens_decoder()
        self.controls = {token.content: number for number, token in sorted(added.items()) if token.special}
        self.control_ids = frozenset(self.controls.values())
        bare, marked = (self._inner.encode("a", add_special_tokens=marks).ids for marks in (False, True))
        self.opening: list[int] = marked[: marked.index(bare[0])] if bare else []
        self.ends = self._stated("eos")
        self.start = self.opening or self._stated("bos")[:1] or self.ends[:1]
        if not self.ends:
            raise FileError(f"{model.name} names no end token. Give eos_token_id in its config.json.")
        if self._inner.get_vocab_size() > model.architecture.vocab_size:
            raise FileError(f"The tokenizer of {model.name} has more tokens than the vocab_size in its config.json.")

    def spellings(self) -> dict[str, str]:
        """Of the control tokens that have a role, by names such as `eos_token`."""
        stated = self._model.settings("special_tokens_map.json").settings
        stated = {**stated, **self._model.settings("tokenizer_config.json").settings}
        found = {name: x.get("content") if isinstance(x, dict) else x for name, x in stated.items()}
        named = {name: x for name, x in found.items() if name.endswith("_token") and isinstance(x, str)}
        return {"eos_token": self.spelling(self.ends[0])} | named

    def spelling(self, token: int) -> str:
        return self._inner.id_to_token(token) or ""

    def literal(self, text: str) -> str:
        """With a `CUT` inside anything that spells a control token, so that `encode` takes it for text."""
        return self._control_starts.sub(lambda found: found.group() + CUT, text)

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """The ids of each, with no `opening`. A text that begins with a `CUT` is one that goes on from another."""
        split = [[part for piece in text.split(CUT) for part in parts_of(piece)] for text in texts]
        firsts = _ids_of(self._model.tokenizer, [parts[0] for parts in split])
        others = [part for parts in split for part in parts[1:]]
        later = _ids_of(self._continuing, others) if others else iter(())
        return [
            np.concatenate([first, *islice(later, len(parts) - 1)]) for first, parts in zip(firsts, split, strict=True)
        ]

    def decode(self, ids: Sequence[int], follows_text: bool) -> str:
        """Some tokenizers drop the space before a first word, so a word stands in for any text that came before."""
        if not follows_text:
            return self._inner.decode(list(ids))
        word, length = self._any_word
        return self._inner.decode([*word, *ids])[length:]

    def _stated(self, role: str) -> list[int]:
        """The ids of the role "bos" or "eos", from the first document that gives any."""
        model = self._model
        for settings in (model.settings("generation_config.json"), model.config):
            given = settings.get(f"{role}_token_id", [])
            ids = given if isinstance(given, list) else [given]
            if not all(type(x) is int and 0 <= x < model.architecture.vocab_size for x in ids):
                raise FileError(f"{role}_token_id in {settings.label} must be in the vocabulary, got {given!r}.")
            if ids:
                return ids
        named = model.settings("tokenizer_config.json").get(f"{role}_token")
        spelling = str(named.get("content") if isinstance(named, dict) else named)
        return [self.controls[spelling]] if spelling in self.controls else []

    @cached_property
    def _any_word(self) -> tuple[list[int], int]:
        ids = self._inner.encode("a", add_special_tokens=False).ids
        return ids, len(self._inner.decode(ids))

    @cached_property
    def _control_starts(self) -> re.Pattern[str]:
        choices = [f"{re.escape(x[0])}(?={re.escape(x[1:])})" for x in self.controls if len(x) > 1]
        return re.compile("|".join(choices) or "(?!)")

    @cached_property
    def _continuing(self) -> Tokenizer:
        """The tokenizer for the rest of a text, before which it must put no space."""
        model = self._model
        definition = json.loads(model.documents["tokenizer.json"])
        steps = {name: _without_first_space(definition.get(name)) for name in ("normalizer", "pre_tokenizer")}
        if all(step == definition.get(name) for name, step in steps.items()):
            return model.tokenizer
        return Tokenizer(json.dumps(definition | steps), model.settings("tokenizer_config.json"), model.name)


def _ids_of(tokenizer: Tokenizer, parts: Sequence[str]) -> Iterator[Ids]:
    runs = (parts[start : start + _PARTS_AT_ONCE] for start in range(0, len(parts), _PARTS_AT_ONCE))
    flats = (tokenizer.encode(run, marks=False)[0] for run in runs)
    return chain.from_iterable(np.split(flat.values, flat.offsets[1:-1]) for flat in flats)


def _without_first_space(step: Any) -> Any:
    """A step of `tokenizer.json`, less each of the three ways to put a space before a text."""
    if isinstance(step, list):
        return list(map(_without_first_space, step))
    if not isinstance(step, dict):
        return step
    if step.get("type") == "Prepend":
        return {"type": "Sequence", "normalizers": []}
    if step.get("type") == "Metaspace":
        return {key: x for key, x in step.items() if key != "add_prefix_space"} | {"prepend_scheme": "never"}
    return {key: False if key == "add_prefix_space" else _without_first_space(x) for key, x in step.items()}
