"""Examples as token ids, and those cut into the windows that a model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from hotloop.data.sequences import Flat, flatten, offsets_of
from hotloop.errors import InputError
from hotloop.text.language.chat import Chat, Messages
from hotloop.text.language.examples import Example, Pair, predicted_bytes
from hotloop.text.language.tokens import CUT, Ids, Tokens

IGNORED = -100  # the label of a token that is only context

Marked = tuple[Ids, NDArray[np.bool_]]  # an example's ids, and which of them count in the loss


@dataclass(frozen=True)
class Windows:
    """What the model reads, and for each of those tokens the next one, or `IGNORED`."""

    inputs: Flat
    labels: Flat

    @property
    def count(self) -> int:
        return len(self.inputs.lengths)

    @property
    def tokens(self) -> int:
        return len(self.inputs.values)

    @property
    def targets(self) -> int:
        return int(np.count_nonzero(self.labels.values != IGNORED))

    def select(self, chosen: NDArray[np.intp]) -> "Windows":
        return Windows(self.inputs.select(chosen), self.labels.select(chosen))

    def split(self, fraction: float) -> tuple["Windows", "Windows | None"]:
        """The rest, and this share of them. It is spread evenly, since one end of a text is unlike the whole."""
        count = min(int(np.ceil(fraction * self.count)), self.count - 1)
        if not count:
            return self, None
        held_out = ((np.arange(count) + 0.5) * self.count / count).astype(np.intp)
        return self.select(np.delete(np.arange(self.count), held_out)), self.select(held_out)


@dataclass(frozen=True)
class Corpus:
    """
    counted: for each of the ids, whether it counts in the loss. An example's first never does.
    size: the bytes of the text that the counted tokens spell.
    empty: the examples that were left out, as they have no such text.
    """

    ids: Flat
    counted: NDArray[np.bool_]
    size: int
    empty: int

    @property
    def has_prompts(self) -> bool:
        return int(np.count_nonzero(~self.counted)) > len(self.ids.lengths)

    def windows(self, length: int, overlap: bool) -> Windows:
        """Each counted token is a label in exactly one of them.

        overlap: an example's later windows repeat half of the one before, as context for their other half.
        """
        repeated = length // 2 if overlap else 0
        stride, labels_of_example = length - repeated, self.ids.lengths - 1
        counts = 1 - (-np.maximum(labels_of_example - length, 0) // stride)
        example, number = np.repeat(np.arange(len(counts)), counts), _places_within(counts)
        lengths = np.minimum(length, labels_of_example[example] - number * stride)
        position = _places_within(lengths)
        places = np.repeat((self.ids.offsets[example] + number * stride).astype(np.int32), lengths) + position
        counted = self.counted[places + 1] & (np.repeat(number == 0, lengths) | (position >= repeated))
        labels = np.where(counted, self.ids.values[places + 1], IGNORED)
        windows = Windows(Flat(self.ids.values[places], lengths, False), Flat(labels, lengths, False))
        return windows.select(np.flatnonzero(np.logical_or.reduceat(counted, windows.inputs.offsets[:-1])))


def _places_within(lengths: NDArray[np.int64]) -> NDArray[np.int32]:
    """0, 1, 2... up to each length in turn."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1], dtype=np.int32) - np.repeat(offsets[:-1], lengths)


def corpus_of(examples: Sequence[Example], tokens: Tokens, chat: Chat) -> Corpus:
    """A document comes after the start token, and it and a plain answer are followed by the end token."""
    sizes = list(map(predicted_bytes, examples))
    kept = [example for example, size in zip(examples, sizes, strict=True) if size]
    texts = [_texts_of(example, tokens, chat) for example in kept]
    encoded = iter(tokens.encode([text for own in texts for text in own]))
    marked = []
    for example, own in zip(kept, texts, strict=True):
        ids = list(islice(encoded, len(own)))
        marked.append(_marked_conversation(ids, tokens) if isinstance(example, list) else _marked_answer(ids, tokens))
    counted = np.concatenate([x for _, x in marked])
    return Corpus(flatten([x for x, _ in marked], "The text"), counted, sum(sizes), len(examples) - len(kept))


def opened(prompt: Ids, tokens: Tokens) -> Ids:
    """A plain prompt as the model reads it."""
    return np.concatenate([np.array(tokens.opening if len(prompt) else tokens.start, np.int32), prompt])


def _texts_of(example: Example, tokens: Tokens, chat: Chat) -> list[str]:
    """A prompt is tokenized apart from its answer, since that is how generation meets it. A document has no prompt."""
    if isinstance(example, list):
        return _stages_of(example, chat)
    prompt, answer = example if isinstance(example, Pair) else ("", example)
    return [prompt, (CUT if prompt else "") + tokens.literal(answer)]


def _marked_answer(encoded: list[Ids], tokens: Tokens) -> Marked:
    prompt = opened(encoded[0], tokens)
    ids = np.concatenate([prompt, encoded[1], np.array(tokens.ends[:1], np.int32)])
    return ids, np.arange(len(ids)) >= len(prompt)


def _stages_of(messages: Messages, chat: Chat) -> list[str]:
    """The conversation as it stands before and after each answer."""
    answers = [place for place, message in enumerate(messages) if place and message["role"] == "assistant"]
    stages = [chat.render(messages[: place + after], not after) for place in answers for after in (False, True)]
    if not all(stages[-1].startswith(before.rstrip()) for before in stages[::2]):
        raise InputError("The chat template rewrites earlier turns as a conversation grows, which hides the answers.")
    return stages


def _marked_conversation(stages: list[Ids], tokens: Tokens) -> Marked:
    """An answer is what its stage adds, up to the control token that closes its turn."""
    ids = stages[-1]
    counted = np.zeros(len(ids), np.bool_)
    for before, after in zip(stages[::2], stages[1::2], strict=True):
        start, stop = max(1, _shared_length(before, ids)), _shared_length(after, ids)
        closing = [place for place in range(start, stop) if ids[place] in tokens.control_ids]
        counted[start : closing[-1] + 1 if closing else stop] = True
    return ids, counted


def _shared_length(one: Ids, other: Ids) -> int:
    shorter = min(len(one), len(other))
    return int(np.append(np.flatnonzero(one[:shorter] != other[:shorter]), shorter)[0])
