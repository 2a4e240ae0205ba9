"""Text as token ids and back, by byte-level BPE, so that no character is unknown."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from hotloop.data.sequences import Flat, joined
from hotloop.errors import InputError
from hotloop.text import utf8

SMALLEST_VOCABULARY = 257  # each byte, and the boundary
_LINES_AT_ONCE = 1 << 14
_LEAST_LINES_BY_WORDS = 1 << 16
# A token is spelled with a letter for each byte. The printable bytes are their own letters, and the rest come after.
_LETTERS = sorted(pre_tokenizers.ByteLevel.alphabet())
_BYTE_OF_LETTER = dict(zip(map(ord, _LETTERS), sorted(range(256), key=lambda x: chr(x) not in _LETTERS), strict=True))


def normalizing_steps() -> list[normalizers.Normalizer]:
    """With a space before it, the first word has the same tokens as it has anywhere else."""
    return [normalizers.NFC(), normalizers.Strip(), normalizers.Prepend(" ")]


def _tokenizer(model: models.BPE, exact: bool) -> Tokenizer:
    tokenizer = Tokenizer(model)
    if not exact:
        tokenizer.normalizer = normalizers.Sequence(normalizing_steps())
    # Digits stay apart, since a model learns to copy ten tokens far sooner than a thousand.
    digits = pre_tokenizers.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


class Subwords:
    """A vocabulary of the 256 bytes, the result of each merge, and last the `boundary` that starts and ends a sentence.

    The merges define it wholly, so they are all that a model file holds. No text encodes to the boundary.

    exact: the tokens spell a text byte for byte. Otherwise it is normalized, and loses the spaces around it.
    """

    def __init__(self, merges: Iterable[Sequence[str]], exact: bool = False) -> None:
        self._exact = exact
        self.merges = [(left, right) for left, right in merges]
        tokens = dict.fromkeys([*_LETTERS, *map("".join, self.merges)])
        if not all(part in tokens for merge in self.merges for part in merge):
            raise InputError("its vocabulary merges tokens that it does not have.")
        numbers = {token: number for number, token in enumerate(tokens)}
        self.tokenizer = _tokenizer(models.BPE(numbers, self.merges), exact)
        self._bytes = [token.translate(_BYTE_OF_LETTER).encode("latin-1") for token in tokens]
        self.boundary = len(tokens)
        self.size = len(tokens) + 1

    @classmethod
    def learn(cls, lines: Iterable[str], size: int, exact: bool = False) -> "Subwords":
        """A vocabulary of at most `size`. It is smaller if no more pairs of tokens occur twice."""
        tokenizer = _tokenizer(models.BPE(), exact)
        trainer = trainers.BpeTrainer(
            vocab_size=size - 1, min_frequency=2, initial_alphabet=_LETTERS, show_progress=False
        )
        tokenizer.train_from_iterator(lines, trainer)
        return cls(json.loads(tokenizer.to_str())["model"]["merges"], exact)

    def encode(self, lines: Sequence[str]) -> Flat:
        if self._exact or len(lines) < _LEAST_LINES_BY_WORDS:
            return self._encode_whole(lines)
        from hotloop.text.words import encode_by_words  # Arrow is slow to import

        return joined(encode_by_words(_in_parts(lines), self._encode_whole))

    def _encode_whole(self, lines: Sequence[str]) -> Flat:
        def encoded(part: Sequence[str]) -> Flat:
            ids = [each.ids for each in self.tokenizer.encode_batch_fast(part)]
            lengths = np.fromiter(map(len, ids), np.int64, len(ids))
            return Flat(np.fromiter(chain.from_iterable(ids), np.int32), lengths, False)

        return joined(list(map(encoded, _in_parts(lines))))

    def decode(self, sequences: Iterable[NDArray[Any]]) -> list[str]:
        """A last character that a limit on the length has cut in two is left out."""
        lines = (b"".join(self._bytes[token] for token in ids.tolist()) for ids in sequences)
        texts = [line.decode(errors="ignore") for line in lines]
        return texts if self._exact else [text.strip() for text in texts]

    @cached_property
    def transitions(self) -> NDArray[np.int32]:
        """The automaton for `Trainer.generate` that allows only whole characters, as a token may be part of one."""
        spellings = [*self._bytes, b"\n"]  # the boundary may come wherever a line may end
        return np.array([utf8.states_after(spelling) for spelling in spellings], np.int32).T.copy()

    def has_learned(self, character: str) -> bool:
        """Whether a merge has joined its bytes."""
        return character.encode() in self._merged_bytes

    @cached_property
    def _merged_bytes(self) -> bytes:
        return b"\n".join(self._bytes[len(_LETTERS) :])

    def opened(self, sentences: Flat) -> Flat:
        """With the boundary before each sentence, as the decoder reads a target."""
        return Flat(np.insert(sentences.values, sentences.offsets[:-1], self.boundary), sentences.lengths + 1, False)

    def closed(self, sentences: Flat) -> Flat:
        """With the boundary after each sentence, as the encoder reads a source and the decoder writes a target."""
        return Flat(np.insert(sentences.values, sentences.offsets[1:], self.boundary), sentences.lengths + 1, False)


def _in_parts(lines: Sequence[str]) -> list[Sequence[str]]:
    return [lines[start : start + _LINES_AT_ONCE] for start in range(0, max(1, len(lines)), _LINES_AT_ONCE)]


def merges_to_spell(lines: Iterable[str]) -> int:
    """How many merges it takes to make one token of each different character."""
    characters: set[str] = set()
    for line in lines:
        if not line.isascii():
            characters.update(normalize("NFC", line))
    spellings = [character.encode() for character in characters]
    return len({spelling[:length] for spelling in spellings for length in range(2, len(spelling) + 1)})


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
