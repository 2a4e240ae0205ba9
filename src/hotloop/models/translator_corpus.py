"""Sentence pairs as a translator trains on them."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.data.sequences import Flat
from hotloop.data.text_files import Pairs
from hotloop.data.text_subwords import Subwords, as_lines
from hotloop.errors import InputError
from hotloop.models.translator_recipe import Settings, vocabulary_size

_MOST_PAIRS_FOR_VOCABULARY = 1_000_000
# A line with more characters than this for each token allowed is cut before it is split: it is too long already.
_CHARACTERS_PER_TOKEN = 64


@dataclass(frozen=True)
class Corpus:
    """`inputs` and `labels` are the X and y of a Trainer. `empty` and `too_long` count the pairs left out."""

    inputs: tuple[Flat, Flat]
    labels: Flat
    empty: int
    too_long: int

    @property
    def pairs(self) -> int:
        return len(self.labels.lengths)

    @property
    def tokens(self) -> int:
        return max(len(side.values) for side in self.inputs)

    @property
    def slack(self) -> int:
        """By how many tokens a translation may pass twice its source's length: as far as any target here, and 8."""
        return max(0, int((self.labels.lengths - 2 * self.inputs[0].lengths).max())) + 8


def as_pairs(sources: Any, targets: Any, purpose: str = "") -> Pairs:
    pairs = Pairs(as_lines(sources, f"{purpose}sources"), as_lines(targets, f"{purpose}targets"))
    if len(pairs.sources) != len(pairs.targets):
        counts = f"{len(pairs.sources):,} {purpose}sources and {len(pairs.targets):,} {purpose}targets"
        raise InputError(f"Each source needs one target, got {counts}.")
    return pairs


def learn_subwords(pairs: Pairs, settings: Settings) -> Subwords:
    """One vocabulary for both sides, from an even sample of the pairs."""
    stride, longest = len(pairs.sources) // _MOST_PAIRS_FOR_VOCABULARY + 1, settings.max_length * _CHARACTERS_PER_TOKEN
    lines = [line for side in (pairs.sources, pairs.targets) for line in side[::stride] if len(line) <= longest]
    return Subwords.learn(lines, vocabulary_size(settings, stride * sum(map(len, lines))))


def encode(subwords: Subwords, lines: list[str], max_length: int) -> Flat:
    return subwords.encode([line.strip()[: (max_length + 1) * _CHARACTERS_PER_TOKEN] for line in lines])


def corpus_of(pairs: Pairs, subwords: Subwords, max_length: int, purpose: str) -> Corpus:
    sides = [encode(subwords, lines, max_length) for lines in (pairs.sources, pairs.targets)]
    lengths = np.stack([side.lengths for side in sides])
    empty = lengths.min(0) == 0
    too_long = ~empty & (lengths.max(0) > max_length)
    reasons = (empty & lengths.any(0), "an empty side"), (too_long, f"a side of more than {max_length} tokens")
    for skipped, reason in reasons:
        if skipped.any():
            count = f"{skipped.sum():,} of the {len(skipped):,} {purpose} pairs"
            warnings.warn(f"Skipped {count} for {reason}: {line_numbers(skipped)}.", stacklevel=3)
    kept = np.flatnonzero(~(empty | too_long))
    if not len(kept):
        raise InputError(f"There are no {purpose} pairs with 1 to {max_length} tokens on each side.")
    sources, targets = (side.select(kept) for side in sides)
    inputs = subwords.closed(sources), subwords.opened(targets)
    return Corpus(inputs, subwords.closed(targets), int(empty.sum()), int(too_long.sum()))


def line_numbers(marked: Any, most: int = 10) -> str:
    """The first few marked places, counted from 1."""
    numbers = np.flatnonzero(marked) + 1
    more = f" and {len(numbers) - most:,} more" if len(numbers) > most else ""
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:most]))}{more}"
