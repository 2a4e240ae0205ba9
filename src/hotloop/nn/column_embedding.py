"""The first layer of a network for tables."""

import math
from dataclasses import dataclass

import numpy as np

from hotloop import ops
from hotloop.errors import InputError, require_integer, require_number
from hotloop.ir import Rows
from hotloop.nn.scope import Layer, Scope, normal, uniform
from hotloop.ops import Tensor
from hotloop.ops.pointwise import equal
from hotloop.ops.tensor import column_index, real, row_index

MAX_CODE = 255  # bf16 holds every whole number up to here, and rounds no other to one of them
_BOUND = 3.0


def softly_bounded(x: Tensor) -> Tensor:
    return x * ops.rsqrt(1 + (x / _BOUND) ** 2)


@dataclass(frozen=True)
class ColumnEmbedding(Layer):
    """Turns standardized numbers into waves, and category codes into one-hot columns.

    The last `len(categories)` columns of the input are codes, and the others are numbers. The result has, in order:

    - each number `x`. With `frequencies` above 0 it is drawn softly within ±3, as `x / sqrt(1 + (x / 3)²)`;
    - for each number, `frequencies` waves `cos(2 pi (frequency x + phase))`, which let a network learn sharp steps.
      Frequencies and phases are trained, and the frequencies start normal with the deviation `initial_frequency`;
    - for a code with `size` categories (at most 255), a column for each of 1 to `size`. Any other code gives zeros.

    The parameters `source` and `code` say what each result column is made from, and training leaves them alone.
    """

    frequencies: int = 8
    categories: tuple[int, ...] = ()
    initial_frequency: float = 0.3

    def __post_init__(self) -> None:
        require_integer("frequencies", self.frequencies, least=0)
        require_number("initial_frequency", self.initial_frequency, positive=True)
        if not isinstance(self.categories, tuple | list):
            raise InputError(f"categories must hold a size for each column of codes, got {self.categories!r}.")
        for size in self.categories:
            require_integer("Each of categories", size)
            require_number("Each of categories", size, below=MAX_CODE + 1)
        object.__setattr__(self, "categories", tuple(self.categories))

    def forward(self, scope: Scope, x: Tensor) -> Tensor:
        numbers = x.width - len(self.categories)
        if numbers < 0:
            raise InputError(f"ColumnEmbedding has {len(self.categories)} columns of codes, and its input {x.width}.")
        waves_end = numbers * (1 + self.frequencies)
        width = waves_end + sum(self.categories)
        has_waves = waves_end > numbers
        if has_waves:
            x = ops.where(column_index(x.width) < numbers, softly_bounded(x), x)

        # One product with a matrix of ones and zeros copies each column to its places, however many columns there are.
        repeats = [self.frequencies] * numbers + list(self.categories)
        source = scope.parameter("source", (width,), lambda *_: np.r_[:numbers, np.repeat(range(x.width), repeats)])
        y = copies = x @ real(equal(row_index(Rows(x.width)), source))
        if has_waves:
            frequency = scope.parameter("frequency", (width,), normal(self.initial_frequency))
            phase = scope.parameter("phase", (width,), uniform(0.5))
            wave = ops.cos(copies * (frequency * math.tau) + phase * math.tau)
            y = ops.where(column_index(width) < numbers, copies, wave)
        if self.categories:
            codes = [np.arange(1, size + 1) for size in self.categories]
            code = scope.parameter("code", (width,), lambda *_: np.concatenate([np.zeros(waves_end), *codes]))
            y = ops.where(column_index(width) < waves_end, y, real(equal(copies, code)))
        return y
