"""A table with a trained row for each id."""

from dataclasses import dataclass

from hotloop import ops
from hotloop.errors import InputError, require_integer
from hotloop.ir import DType
from hotloop.nn.scope import Layer, Scope, normal
from hotloop.ops import Tensor
from hotloop.ops.sequences import Sequences


@dataclass(frozen=True)
class Lookup(Layer):
    """`forward(ids)`: each id's row of `weight`, which is (count, width) and starts with a variance of `1 / width`.

    `ids` is a tensor of integers from 0 to `count - 1`, or `Sequences`. Ids in several columns give their rows side by
    side, so the result has `width` columns for each.

    sparse: an update changes only the rows that its batch looked up, so its cost does not grow with `count`. The other
        rows keep their weights and their optimizer's state: no momentum moves them, and they do not decay.
    """

    count: int
    width: int
    sparse: bool = False

    def __post_init__(self) -> None:
        require_integer("count", self.count)
        require_integer("width", self.width)
        if self.count >= 2**31:
            raise InputError(f"Ids are 32-bit integers, so count must be below {2**31:,}, got {self.count:,}.")

    def weight(self, scope: Scope) -> Tensor:
        """The table, in the scope of this layer."""
        return scope.parameter("weight", (self.count, self.width), normal(self.width**-0.5), sparse=self.sparse)

    def forward(self, scope: Scope, ids: Tensor | Sequences) -> Tensor:
        ids = ids.ids if isinstance(ids, Sequences) else ids
        if not isinstance(ids, Tensor) or ids.dtype is not DType.INT:
            raise InputError(
                f"Lookup takes integer ids, got {ids!r}. A matrix X is read as real numbers, so give the ids as "
                'integers in a dict X, or declare the input as hl.nn.Input("ids").'
            )
        weight = self.weight(scope)
        return ops.concat([ops.take(weight, ids[:, column : column + 1]) for column in range(ids.width)])
