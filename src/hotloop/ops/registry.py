"""What the compiler and the backends know about an op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from hotloop.ir import Value


class Kind(Enum):
    """How an op's result depends on its inputs, which is all that fusion looks at."""

    LEAF = auto()  # has no inputs
    POINTWISE = auto()  # each element from the same element of each input
    ROW_REDUCTION = auto()  # one number from each row
    COLUMN_SUM = auto()  # one number from each column
    PRODUCT = auto()
    LOOKUP = auto()  # each row from anywhere in the first input, as directed by that row of the second
    SCATTER = auto()  # each row added to any row of the result
    VIEW = auto()  # some columns of its input, or its inputs side by side: an address, and no work
    OPAQUE = auto()  # from anywhere in its inputs, by a kernel of its own
    STORE = auto()  # writes a named buffer, and has no result


@dataclass(frozen=True)
class Op:
    """
    meaning: `(*input_arrays, **attributes)` to the result, in NumPy. Only shape-free attributes may be used for a
        batch, because the CPU backend applies a meaning to a block of rows at a time. An opaque op's meaning sees whole
        matrices and returns a tuple. Each of its results is a value, whose attribute `result` is its place there.
    gradient: `(result_gradient, result, *inputs)` to one gradient (or None) for each input, built from other ops.
    costly: computing it again takes longer than reading it.
    neutral: the number that, as either of its two inputs, leaves the other unchanged.
    multiplied: the places of the inputs that enter matrix products, and so may be rounded as the precision allows.
    exact: its inputs must not be rounded for storage.
    expansion: `(*inputs, **attributes)` to the same result from other ops, for a backend that has no kernel for it.

    How each target writes an op is in that target's table: `backends/cuda/generator/expressions.py` and
    `backends/cuda/lowering/own_kernels.py` for a GPU, and `export/forms.py` for ONNX.
    """

    kind: Kind
    meaning: Callable[..., Any] | None = None
    gradient: Callable[..., Sequence[Any]] | None = None
    costly: bool = False
    neutral: float | None = None
    multiplied: tuple[int, ...] = ()
    exact: bool = False
    expansion: Callable[..., Any] | None = None


OPS: dict[str, Op] = {}


def settings_of(value: Value) -> dict[str, Any]:
    """The attributes that an op's meaning takes. The results of one opaque op have them in common."""
    return {name: setting for name, setting in value.attributes.items() if name not in ("result", "recomputed")}


def kind_of(value: Value) -> Kind:
    return OPS[value.op].kind
