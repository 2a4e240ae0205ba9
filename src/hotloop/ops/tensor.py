"""The tensor that layers compute with, its leaves, and the shape rules of its operators."""

from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from hotloop.errors import InputError
from hotloop.ir import ONE, DType, Rows, Value
from hotloop.ops.registry import OPS, Kind, Op

Operand: TypeAlias = "Tensor | float"
COMPARISONS = "< <= > >= and ops.equal, not == or !="


class Tensor(Value):
    """A matrix of rows by `width` in a model that is being traced. It holds no numbers."""

    inputs: tuple["Tensor", ...]
    __array_ufunc__ = None  # makes `numpy_scalar * tensor` come here

    def __add__(self, other: Operand) -> "Tensor":
        return pointwise("add", self, other)

    def __radd__(self, other: Operand) -> "Tensor":
        return pointwise("add", other, self)

    def __sub__(self, other: Operand) -> "Tensor":
        return pointwise("subtract", self, other)

    def __rsub__(self, other: Operand) -> "Tensor":
        return pointwise("subtract", other, self)

    def __mul__(self, other: Operand) -> "Tensor":
        return pointwise("multiply", self, other)

    def __rmul__(self, other: Operand) -> "Tensor":
        return pointwise("multiply", other, self)

    def __truediv__(self, other: Operand) -> "Tensor":
        if not isinstance(other, int | float | np.number) or other == 0:
            return pointwise("divide", real(self), real(other))
        return self * (1 / float(other))

    def __rtruediv__(self, other: Operand) -> "Tensor":
        return pointwise("divide", real(other), real(self))

    def __neg__(self) -> "Tensor":
        return pointwise("negate", self)

    def __abs__(self) -> "Tensor":
        return pointwise("absolute", real(self))

    def __pow__(self, exponent: int) -> "Tensor":
        if not isinstance(exponent, int) or exponent < 1:
            raise InputError(f"A tensor's exponent must be a positive integer, got {exponent!r}. Use sqrt, exp or log.")
        return self if exponent == 1 else self ** (exponent - 1) * self

    def __lt__(self, other: Operand) -> "Tensor":
        return pointwise("greater", other, self, dtype=DType.BOOL)

    def __le__(self, other: Operand) -> "Tensor":
        return pointwise("at_least", other, self, dtype=DType.BOOL)

    def __gt__(self, other: Operand) -> "Tensor":
        return pointwise("greater", self, other, dtype=DType.BOOL)

    def __ge__(self, other: Operand) -> "Tensor":
        return pointwise("at_least", self, other, dtype=DType.BOOL)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return matmul(self, other)

    def __getitem__(self, index: Any) -> "Tensor":
        """`x[:, start:stop]`: some columns, which are read in place. `x[:, k]` is a matrix of one column."""
        start, stop = _column_range(index, self.width)
        return columns(real(self) if self.dtype is DType.BOOL else self, start, stop - start)

    def __bool__(self) -> bool:
        raise InputError("A tensor holds no numbers while a model is traced, so `if` cannot test it. Use ops.where.")


def constant(number: float, dtype: DType = DType.REAL) -> Tensor:
    return Tensor("constant", (), ONE, 1, dtype, {"number": float(number) if dtype is DType.REAL else int(number)})


def argument(number: int) -> Tensor:
    """An integer constant that kernels receive at launch, so that those which differ only in it compile once."""
    return Tensor("argument", (), ONE, 1, DType.INT, {"number": number})


def row_index(rows: Rows) -> Tensor:
    return Tensor("row_index", (), rows, 1, DType.INT, {"size": rows.size})


def column_index(width: int) -> Tensor:
    return Tensor("column_index", (), ONE, int(width), DType.INT, {"size": int(width)})


OPS["constant"] = OPS["argument"] = Op(Kind.LEAF, lambda number: np.full((1, 1), number))
OPS["row_index"] = Op(Kind.LEAF, lambda size: np.arange(size)[:, None])
OPS["column_index"] = Op(Kind.LEAF, lambda size: np.arange(size)[None, :])


def require_tensor(op: str, x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise InputError(f"{op} takes a tensor, got {type(x).__name__}.")
    return x


def real(x: Any) -> Tensor:
    """A number, or a tensor of any type, as a real tensor."""
    if isinstance(x, bool):
        raise InputError(f"Ops take tensors and numbers, got {x}. Tensors compare with {COMPARISONS}.")
    if not isinstance(x, Tensor):
        if not isinstance(x, int | float | np.number):
            ways = "scope.parameter or ops.constant"
            raise InputError(f"Ops take tensors and numbers, got {type(x).__name__}. Arrays enter by {ways}.")
        return constant(float(x))
    return x if x.dtype is DType.REAL else broadcast("to_real", (x,), DType.REAL)


def pointwise(op: str, *operands: Operand, dtype: DType | None = None) -> Tensor:
    """Applies a pointwise op: in integers if every operand is one, and otherwise in reals."""
    whole = all(x.dtype is DType.INT if isinstance(x, Tensor) else isinstance(x, int | np.integer) for x in operands)
    if whole and not any(isinstance(x, bool) for x in operands):
        inputs = tuple(x if isinstance(x, Tensor) else constant(x, DType.INT) for x in operands)
    else:
        inputs = tuple(map(real, operands))
    return broadcast(op, inputs, dtype or inputs[0].dtype)


def broadcast(op: str, inputs: tuple[Tensor, ...], dtype: DType) -> Tensor:
    """The shape rule of every pointwise op."""
    rows, widths = {x.rows for x in inputs} - {ONE}, {x.width for x in inputs} - {1}
    if len(rows) > 1 or len(widths) > 1:
        shapes = " and ".join(f"{x.rows.name or x.rows.size} x {x.width}" for x in inputs)
        raise InputError(f"{op} needs matrices of one shape, or with a single row or column, got {shapes}.")
    return Tensor(op, inputs, rows.pop() if rows else ONE, widths.pop() if widths else 1, dtype)


def matmul(a: Tensor, b: Tensor, *, transpose_b: bool = False) -> Tensor:
    """`a @ b`, from (rows, n) and (n, width) to (rows, width). With `transpose_b`, `b` is (width, n).

    `b` is a parameter, or is computed from parameters.
    """
    a, b = real(a), real(b)
    if "constant" in (a.op, b.op):
        raise InputError("A product takes two tensors. Multiply by a number with *.")
    if b.rows.name:
        raise InputError("The right side of a product must be a parameter, or be computed from parameters alone.")
    depth, width = (b.width, b.rows.size) if transpose_b else b.shape
    if a.width != depth:
        raise InputError(f"A product needs a matrix with {a.width} rows to follow a width of {a.width}, got {depth}.")
    return Tensor("matmul", (a, b), a.rows, width, DType.REAL, {"transpose_a": False, "transpose_b": transpose_b})


def columns(x: Tensor, start: int, width: int) -> Tensor:
    """So many columns of `x`, taken from the innermost matrix that holds them all."""
    if width == x.width:
        return x
    if x.op == "columns":
        return columns(x.inputs[0], x.attributes["start"] + start, width)
    if x.op == "concat":
        for part, first in parts_of(x):
            if first <= start and start + width <= first + part.width:
                return columns(part, start - first, width)
    return Tensor("columns", (x,), x.rows, width, x.dtype, {"start": start, "stop": start + width})


def parts_of(joined: Tensor) -> list[tuple[Tensor, int]]:
    """The inputs of a `concat`, each with its first column there."""
    return list(zip(joined.inputs, accumulate((x.width for x in joined.inputs), initial=0), strict=False))


def _column_range(index: Any, width: int) -> tuple[int, int]:
    def is_whole(x: Any) -> bool:
        return isinstance(x, int | np.integer) and not isinstance(x, bool)

    def is_run(x: Any) -> bool:
        bounds = isinstance(x, slice) and all(end is None or is_whole(end) for end in (x.start, x.stop))
        return bounds and (x.step is None or (is_whole(x.step) and x.step == 1))

    pair: Any = index if isinstance(index, tuple) and len(index) == 2 else (None, None)
    rows, wanted = pair
    all_rows = rows is Ellipsis or (is_run(rows) and rows.start is None and rows.stop is None)
    if not all_rows or not (is_whole(wanted) or is_run(wanted)):
        advice = "For rows, see ops.take, ops.shift and ops.pool"
        raise InputError(f"A tensor is indexed as x[:, start:stop] or x[:, column], got {index!r}. {advice}.")
    ends = (wanted, wanted + 1 or None) if is_whole(wanted) else (wanted.start, wanted.stop)
    start, stop, _ = slice(*ends).indices(width)
    if start >= stop or any(abs(end or 0) > width for end in ends):
        asked = wanted if is_whole(wanted) else ":".join("" if end is None else str(end) for end in ends)
        raise InputError(f"x[:, {asked}] must be one or more of the tensor's {width} columns.")
    return start, stop
