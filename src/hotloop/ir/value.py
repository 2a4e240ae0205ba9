"""A value is a matrix together with the op that makes it."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any


class DType(Enum):
    REAL = "real"  # each backend chooses how it is stored
    INT = "int"  # 32 bits, signed
    BOOL = "bool"
    BF16 = "bf16"  # only for buffers whose storage is prescribed


@dataclass(frozen=True)
class Rows:
    """The row axis of a matrix.

    Named rows are a batch: `size` is its capacity, and only matrices with the same name line up. Unnamed rows belong to
    a parameter, or to something computed from parameters.
    """

    size: int
    name: str = ""


ONE = Rows(1)

_serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """One node of a graph. Values compare by identity, and `serial` puts each after its inputs."""

    op: str
    inputs: tuple["Value", ...]
    rows: Rows
    width: int
    dtype: DType
    attributes: Mapping[str, Any] = field(default_factory=dict)
    serial: int = field(default_factory=_serials.__next__, init=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.width

    @property
    def is_scalar(self) -> bool:
        return self.rows == ONE and self.width == 1

    def shaped_like(self, other: "Value") -> bool:
        return self.rows == other.rows and self.width == other.width

    def __repr__(self) -> str:
        return f"{self.attributes.get('name', self.op)}[{self.rows.size}x{self.width}]"
