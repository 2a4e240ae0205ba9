"""Reverse-mode differentiation, from each op's own gradient rule."""

from collections.abc import Collection, Iterator

from hotloop.errors import InputError
from hotloop.ir import DType, ordered
from hotloop.ops import Tensor, row_sum
from hotloop.ops.reductions import column_sum
from hotloop.ops.registry import OPS
from hotloop.ops.tensor import constant
from hotloop.ops.views import added


def differentiate(objective: Tensor, leaves: Collection[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields (leaf, term) for a scalar objective. A leaf's gradient is the sum of its terms, one for each use.

    Terms are left apart so that each can be added to the gradient buffer by the kernel that makes it.
    """
    values = ordered([objective])
    varying = set(leaves)
    for value in values:
        if value.dtype is DType.REAL and any(x in varying for x in value.inputs):
            varying.add(value)

    gradients = {objective: constant(1.0)}
    for value in reversed(values):
        if value not in gradients or value not in varying or not value.inputs:
            continue
        rule = OPS[value.op].gradient
        if rule is None:
            raise InputError(f"The op {value.op!r} has no gradient rule. Put its result through ops.stop_gradient.")
        for source, term in zip(value.inputs, rule(gradients.pop(value), value, *value.inputs), strict=True):
            if term is None or source not in varying:
                continue
            term = _undo_broadcast(term, source)
            if not source.inputs:
                yield source, term
            else:
                gradients[source] = added(gradients[source], term) if source in gradients else term


def _undo_broadcast(term: Tensor, source: Tensor) -> Tensor:
    if term.width != source.width:
        term = row_sum(term)
    return term if term.rows == source.rows else column_sum(term)
