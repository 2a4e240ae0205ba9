"""Text as token ids and back, by byte-level BPE, so that no character is unknown."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from hotloop.data.sequences import Flat
from hotloop.errors import InputError

SMALLEST_VOCABULARY = 257  # each byte, and the boundary
_LINES_AT_ONCE = 1 << 16


def _tokenizer(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    # With a space before it, the first word has the same tokens as it has anywhere else.
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Strip(), normalizers.Prepend(" ")])
    # Digits stay apart, since a model learns to copy ten tokens far sooner than a thousand.
    digits = pre_tokenizers.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


class Subwords:
    """A vocabulary of the 256 bytes, the result of each merge, and last the `boundary` that starts and ends a sentence.

    The merges define it wholly, so they are all that a model file holds. No text encodes to the boundary.
    """

    def __init__(self, merges: Iterable[Sequence[str]]) -> None:
        self.merges = [(left, right) for left, right in merges]
        tokens = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, self.merges)])
        if not all(part in tokens for merge in self.merges for part in merge):
            raise InputError("its vocabulary merges tokens that it does not have.")
        self.tokenizer = _tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, self.merges))
        self.boundary = len(tokens)
        self.size = len(tokens) + 1

    @classmethod
    def learn(cls, lines: Iterable[str], size: int) -> "Subwords":
        """A vocabulary of at most `size`. It is smaller if no more pairs of tokens occur twice."""
        tokenizer = _tokenizer(models.BPE())
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=size - 1, min_frequency=2, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer.train_from_iterator(lines, trainer)
        return cls(json.loads(tokenizer.to_str())["model"]["merges"])

    def encode(self, lines: Sequence[str]) -> Flat:
        values = [np.empty(0, np.int32)]
        lengths = np.empty(len(lines), np.int64)
        for start in range(0, len(lines), _LINES_AT_ONCE):
            ids = [each.ids for each in self.tokenizer.encode_batch_fast(lines[start : start + _LINES_AT_ONCE])]
            lengths[start : start + len(ids)] = list(map(len, ids))
            values.append(np.fromiter(chain.from_iterable(ids), np.int32))
        return Flat(np.concatenate(values), lengths, False)

    def decode(self, sequences: Iterable[NDArray[Any]]) -> list[str]:
        return [line.strip() for line in self.tokenizer.decode_batch([ids.tolist() for ids in sequences])]

    def opened(self, sentences: Flat) -> Flat:
        """With the boundary before each sentence, as the decoder reads a target."""
        return Flat(np.insert(sentences.values, sentences.offsets[:-1], self.boundary), sentences.lengths + 1, False)

    def closed(self, sentences: Flat) -> Flat:
        """With the boundary after each sentence, as the encoder reads a source and the decoder writes a target."""
        return Flat(np.insert(sentences.values, sentences.offsets[1:], self.boundary), sentences.lengths + 1, False)


def as_lines(texts: Any, name: str) -> list[str]:
    """A caller's sentences as a list, checked, and without the byte-order mark that `open` leaves in a first line."""
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable) or getattr(texts, "ndim", 1) != 1:
        raise InputError(f"{name} must be a list of strings, got {type(texts).__name__}. Put one sentence in a list.")
    if isinstance(texts, set | frozenset):
        raise InputError(f"{name} must be a list of strings, got a set, which has no order to match its lines by.")
    lines = list(texts)
    for number, line in enumerate(lines):
        if not isinstance(line, str):
            raise InputError(f"{name} must hold strings, got {line!r} at position {number} (counting from 0).")
        try:
            line.encode()
        except UnicodeEncodeError:
            raise InputError(f"{name} holds invalid Unicode at position {number} (counting from 0).") from None
    return [line.replace("\ufeff", "") for line in lines]
