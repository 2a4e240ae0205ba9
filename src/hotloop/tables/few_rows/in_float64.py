"""A network's outputs for a few rows on the CPU, op by op in float64."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.ir import DType, Rows, Value, ordered
from hotloop.ops.memory import buffer
from hotloop.ops.oracle import evaluate
from hotloop.ops.registry import OPS, settings_of

Evaluator: TypeAlias = Callable[[NDArray[Any]], NDArray[np.float64]]

_TYPES = {DType.REAL: np.float64, DType.INT: np.int32, DType.BOOL: np.bool_}
_SIZES_KEPT = 4


def in_float64(network: nn.Layer, weights: Mapping[str, NDArray[Any]]) -> Evaluator:
    """From prepared rows to the outputs. The network is traced once for each of the latest few numbers of rows."""
    memory = {f"parameter/{name}": np.atleast_2d(array).astype(np.float64) for name, array in weights.items()}
    traced = lru_cache(_SIZES_KEPT)(partial(_traced, network, memory))
    return lambda matrix: traced(*matrix.shape)(matrix)


def _traced(network: nn.Layer, memory: Mapping[str, NDArray[Any]], count: int, width: int) -> Evaluator:
    """What does not depend on the rows is computed now."""
    rows = buffer("X", Rows(count, "rows"), width)
    outputs = network.forward(nn.Scope(training=False), rows)
    steps: dict[Value, tuple[Callable[..., Any], type]] = {}
    for value in ordered([outputs]):
        if (meaning := OPS[value.op].meaning) and any(x is rows or x in steps for x in value.inputs):
            steps[value] = partial(meaning, **settings_of(value)), _TYPES[value.dtype]
    needed = dict.fromkeys([outputs, *(x for value in steps for x in value.inputs)])
    fixed = [x for x in needed if x is not rows and x not in steps]
    with np.errstate(all="ignore"):
        known: dict[Value, NDArray[Any]] = dict(zip(fixed, evaluate(fixed, memory), strict=True))

    def run(matrix: NDArray[Any]) -> NDArray[np.float64]:
        arrays = known | {rows: matrix.astype(np.float64)}
        with np.errstate(all="ignore"):
            for value, (meaning, type) in steps.items():
                arrays[value] = np.asarray(meaning(*[arrays[x] for x in value.inputs]), type)
        return arrays[outputs]

    return run
