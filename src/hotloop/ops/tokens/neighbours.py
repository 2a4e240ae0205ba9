"""Ops that bring together the tokens of one sequence, with no weights: shifting and pooling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError, require_choice
from hotloop.ir import DType
from hotloop.ops.batch import live_rows
from hotloop.ops.lookups import row_shift
from hotloop.ops.memory import take
from hotloop.ops.pointwise import equal, maximum, minimum, quotient, stop_gradient, where
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.sequences import Sequences, require_tokens, search, sequence_rows
from hotloop.ops.tensor import Tensor, real, row_index

POOLINGS = ("mean", "first", "last")


def shift(x: Tensor, sequences: Sequences, by: int = 1) -> Tensor:
    """Gives each token the row of the one `by` places before it in its sequence, and zeros where there is none.

    With a negative `by`, it is the one so many places after.
    """
    require_tokens("shift", x, sequences)
    if not isinstance(by, int | np.integer) or isinstance(by, bool) or abs(int(by)) >= 2**30:
        raise InputError(f"by must be a whole number of places, of fewer than {2**30:,}, got {by!r}.")
    if by == 0:
        return x
    place = sequences.positions - int(by)
    exists = place >= 0 if by > 0 else place < _length_at_each_token(sequences)
    return where(exists, row_shift(real(x) if x.dtype is DType.BOOL else x, x.rows, int(by)), 0)


def pool(x: Tensor, sequences: Sequences, kind: str = "mean") -> Tensor:
    """A row for each sequence: the "mean" of its tokens' rows, or that of its "first" or "last". If empty, zeros."""
    require_tokens("pool", x, sequences)
    require_choice("kind", kind, POOLINGS)
    if kind == "mean":
        return _pooled(real(x), sequences) / maximum(_lengths(sequences), 1)
    wanted = 0 if kind == "first" else _length_at_each_token(sequences) - 1
    return _pooled(where(equal(sequences.positions, wanted), real(x), 0), sequences)


def _pooled(x: Tensor, sequences: Sequences) -> Tensor:
    """Each sequence's sum. A dead one repeats a live one, as its inputs do.

    Its own sum is zeros, of which a model may make NaN, as by dividing by their norm. No weight of 0 would undo that.
    """
    sums = _sum_by_sequence(x, sequences)
    if sequences.offsets is None:
        return sums
    live = live_rows(sums.rows)
    repeated = where(live > 0, stop_gradient(take(sums, _nearest_live(sequences))), 1)  # a rank may have none
    return where(row_index(sums.rows) < live, sums, repeated)


def _nearest_live(sequences: Sequences) -> Tensor:
    rows = sequence_rows(sequences.count)
    return maximum(minimum(row_index(rows), live_rows(rows) - 1), 0)


def _lengths(sequences: Sequences) -> Tensor:
    if sequences.offsets is None:
        return row_index(sequence_rows(sequences.count)) * 0 + sequences.longest
    number = _nearest_live(sequences)
    return take(sequences.offsets, number + 1) - take(sequences.offsets, number)


def _length_at_each_token(sequences: Sequences) -> Tensor | int:
    return sequences.longest if sequences.offsets is None else sequences.for_each_token(_lengths(sequences))


def _sum_by_sequence(x: Tensor, sequences: Sequences) -> Tensor:
    attributes = {"count": sequences.count, "longest": sequences.longest, "result": 0}
    inputs = x, sequences.offsets_input()
    return Tensor("sum_by_sequence", inputs, sequence_rows(sequences.count), x.width, DType.REAL, attributes)


def _sums(x: NDArray[Any], offsets: NDArray[Any], count: int, longest: int) -> tuple[NDArray[Any]]:
    from scipy.sparse import csr_array

    bounds = offsets[:, 0] if len(offsets) > 1 else np.arange(count + 1) * longest
    return (csr_array((np.ones(bounds[-1], x.dtype), np.arange(bounds[-1]), bounds), shape=(count, len(x))) @ x,)


def _sums_gradient(g: Tensor, y: Tensor, x: Tensor, offsets: Tensor) -> tuple[Tensor, None]:
    row, count = row_index(x.rows), y.attributes["count"]
    if offsets.op == "constant":
        return take(g, quotient(row, y.attributes["longest"])), None
    number = search(offsets, row)  # a dead row lies past all sequences
    return where(number < count, take(g, minimum(number, count - 1)), 0), None


OPS["sum_by_sequence"] = Op(Kind.OPAQUE, _sums, _sums_gradient)
