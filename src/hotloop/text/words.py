"""Encoding a large corpus by its words, which repeat, so that the tokenizer gets each different one once.

Arrow splits the lines and numbers the words. It needs no interpreter lock, so the parts of the corpus share the cores.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.data.sequences import Flat, joined, offsets_of
from hotloop.data.threads import in_threads

Encode = Callable[[Sequence[str]], Flat]

_ELEMENTS_IN_A_LINE = 64  # roughly, to tell whether threads are worth starting


@dataclass(frozen=True)
class _Split:
    """Lines cut at each space. `numbers` has each word's place in `distinct`, and `starts` each line's in `numbers`."""

    distinct: pa.Array
    numbers: NDArray[Any]
    starts: NDArray[Any]


def encode_by_words(parts: Sequence[Sequence[str]], encode: Encode) -> list[Flat]:
    """`encode` of each part's lines, for a tokenizer in which no token reaches over a single plain space."""
    size = sum(map(len, parts)) * _ELEMENTS_IN_A_LINE
    splits = in_threads(_split, parts, size)
    merged = pa.concat_arrays([split.distinct for split in splits]).dictionary_encode()
    words = merged.dictionary.to_pylist()
    is_odd = np.array([word.split() != [word] for word in words])  # from a run of spaces, or a space of another kind
    tokens = encode(words)
    places = np.split(merged.indices.to_numpy(), np.cumsum([len(split.distinct) for split in splits]))

    def assembled(part: int) -> Flat:
        numbers, starts = places[part][splits[part].numbers], splits[part].starts
        in_order = tokens.select(numbers)
        lines = Flat(in_order.values, np.diff(in_order.offsets[starts]).astype(np.int64), False)
        odd = np.flatnonzero(np.diff(offsets_of(is_odd[numbers])[starts]))
        return _replaced(lines, odd, encode([parts[part][place] for place in odd.tolist()])) if len(odd) else lines

    return in_threads(assembled, range(len(parts)), size)


def _split(lines: Sequence[str]) -> _Split:
    cut = pc.split_pattern(pa.array(lines, pa.large_string()), " ")
    words = cut.values.dictionary_encode()
    return _Split(words.dictionary, words.indices.to_numpy(), cut.offsets.to_numpy())


def _replaced(lines: Flat, places: NDArray[Any], others: Flat) -> Flat:
    chosen = np.arange(len(lines.lengths))
    chosen[places] = len(chosen) + np.arange(len(places))
    return joined([lines, others]).select(chosen)
