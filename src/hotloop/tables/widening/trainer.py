"""A trainer that runs a table's network at a common width, and shows its caller the table's own.

A GPU's kernels are compiled for their matrices' widths, which takes far longer than a small table's training. The extra
inputs are zeros, so the extra weights get no gradient and stay zeros.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.backends import choose_backend
from hotloop.engine.trainer import Trainer
from hotloop.engine.training.progress import Epoch
from hotloop.ir import Rows
from hotloop.nn.scope import Parameter
from hotloop.ops.memory import buffer
from hotloop.tables.widening.network import can_be_widened, common_width, widened

_MOST_CELLS = 1 << 23  # once widened. The extra work on a larger matrix may outlast the compiling


def is_small(matrix: Any) -> bool:
    """Whether it is worth widening. That is done on the host."""
    return isinstance(matrix, np.ndarray) and len(matrix) * common_width(matrix.shape[1]) <= _MOST_CELLS


def gains_by_widening(network: nn.Layer, placement: Mapping[str, Any]) -> bool:
    """Sums are taken in another order at another width, which `deterministic` rules out."""
    if placement["deterministic"] or placement["memory_budget"] is not None or not can_be_widened(network):
        return False
    return choose_backend(placement["device"], placement["precision"]).device == "cuda"


class WideTrainer(Trainer):
    """For `network` on matrices of `inputs` columns. It starts from the weights that a `Trainer` would draw."""

    def __init__(self, network: nn.Layer, inputs: int, *settings: Any, **options: Any) -> None:
        wide = widened(network, inputs)
        super().__init__(wide, *settings, **options)
        self._width = common_width(inputs)
        self._own, self._wide = _parameters_of(network, inputs), _parameters_of(wide, self._width)
        self.set_parameters({name: parameter.draw(self.seed) for name, parameter in self._own.items()})

    def build(self, input_width: Any = None) -> Trainer:
        return super().build(self._width)

    def fit(self, X: Any, *arguments: Any, **options: Any) -> list[Epoch]:
        return super().fit(self._rows(X), *arguments, **options)

    def predict(self, X: Any, **options: Any) -> Any:
        return super().predict(self._rows(X), **options)

    def to_device(self, X: Any) -> Any:
        return super().to_device(self._rows(X))

    def parameters(self) -> dict[str, NDArray[np.float32]]:
        wide = super().parameters()
        return {name: np.ascontiguousarray(wide[name][tuple(map(slice, x.shape))]) for name, x in self._own.items()}

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        super().set_parameters({name: _padded(array, self._wide[name].shape) for name, array in parameters.items()})

    def _rows(self, X: Any) -> Any:
        """Those from `to_device` are wide already."""
        return X if X.shape[1] == self._width else _padded(X, (len(X), self._width))


def _parameters_of(network: nn.Layer, inputs: int) -> dict[str, Parameter]:
    scope = nn.Scope(training=True)
    network.forward(scope, buffer("X", Rows(2, "rows"), inputs))
    return scope.parameters


def _padded(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.float32]:
    padded = np.zeros(shape, np.float32)
    padded[tuple(map(slice, array.shape))] = array
    return padded
