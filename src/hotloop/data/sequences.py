"""Callers' sequences, flattened into one column, and cut into batches."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import MAX_ROWS, as_array, is_on_gpu, on_host
from hotloop.errors import InputError


@dataclass(frozen=True)
class Flat:
    """Sequences one after another. `is_array` says that they came as one array, and not as a list."""

    values: Any
    lengths: NDArray[np.int64]
    is_array: bool

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    @cached_property
    def offsets(self) -> NDArray[np.int32]:
        return offsets_of(self.lengths)

    def select(self, chosen: NDArray[Any], most: int | None = None) -> "Flat":
        """The sequences at these places, on the host, and each cut to `most` tokens if that is given."""
        values = on_host(self.values)
        lengths = self.lengths[chosen].clip(0, most)
        places = np.repeat(self.offsets[chosen] - offsets_of(lengths)[:-1], lengths)
        places += np.arange(len(places), dtype=np.int32)
        return Flat(values[places], lengths, False)


def joined(parts: Sequence[Flat]) -> Flat:
    """The sequences of all parts, which are on the host."""
    return Flat(np.concatenate([x.values for x in parts]), np.concatenate([x.lengths for x in parts]), False)


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.int32]:
    """Where each sequence starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def holds_sequences(X: Any) -> bool:
    """Whether X is a tuple with the sequences of each input, and not the rows of a table."""
    if not isinstance(X, tuple) or not X:
        return False
    if not _is_sized(X[0]):
        return isinstance(X[0], Flat)
    return len(getattr(X[0], "shape", ())) > 1 or all(map(_is_sized, islice(X[0], 1)))


def is_list_of_sequences(given: Any) -> bool:
    """Whether it has sequences for items, as a list or a column of objects may, and is no array of numbers."""
    is_column_of_objects = getattr(given, "dtype", None) == np.dtype(object) and given.ndim == 1
    if not (isinstance(given, list | tuple) or is_column_of_objects):
        return False
    return any(_is_sized(x) and not isinstance(x, str) for x in islice(given, 1))


def _is_sized(item: Any) -> bool:
    return isinstance(item, Sized) and getattr(item, "ndim", 1) > 0


def flatten(sequences: Any, name: str) -> Flat:
    """From an array of shape (sequences, length, ...), or from a list of sequences of any lengths."""
    if isinstance(sequences, Flat):
        flat = sequences
    elif is_on_gpu(sequences) or (hasattr(sequences, "shape") and len(sequences.shape) > 1):
        array = as_array(sequences, name)
        if array.ndim < 2:
            raise InputError(f"{name} must have a row for each sequence, got shape {array.shape}.")
        count, length, *columns = array.shape
        flat = Flat(array.reshape(count * length, *columns), np.full(count, length), is_array=True)
    else:
        sequences = list(sequences) if isinstance(sequences, Iterator) else sequences  # it is read twice
        try:
            lengths = np.fromiter(map(len, sequences), np.int64)
            values = np.concatenate([x for x in sequences if len(x)]) if lengths.any() else np.empty(0, np.int32)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a list of sequences of numbers: {error}.") from error
        flat = Flat(as_array(values, name), lengths, False)
    if len(flat.values) > MAX_ROWS:
        raise InputError(f"{name} has {len(flat.values):,} tokens, and the limit is {MAX_ROWS:,}.")
    return flat


def flatten_inputs(X: tuple[Any, ...]) -> list[Flat]:
    inputs = [flatten(sequences, f"X[{number}]") for number, sequences in enumerate(X)]
    if len({len(flat.lengths) for flat in inputs}) > 1:
        counts = " and ".join(f"{len(flat.lengths):,}" for flat in inputs)
        raise InputError(f"Each input in X needs the same number of sequences, got {counts}.")
    return inputs


def pack(offsets: Sequence[NDArray[Any]], rows: Sequence[int], count: int) -> NDArray[np.int32]:
    """The bounds of batches that take sequences in order for as long as each input fits its rows."""
    bounds = [0]
    total = len(offsets[0]) - 1
    while (first := bounds[-1]) < total:
        fitting = (side.searchsorted(side[first] + most, "right") - 1 for side, most in zip(offsets, rows, strict=True))
        bounds.append(min(first + count, *fitting))
        assert bounds[-1] > first
    return np.array(bounds, np.int32)
