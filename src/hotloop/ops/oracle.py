"""The reference: a graph evaluated op by op through the NumPy meanings, in float64."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.ir import DType, Value, ordered
from hotloop.ops.registry import OPS, settings_of

_TYPES = {DType.REAL: np.float64, DType.BF16: np.float64, DType.INT: np.int32, DType.BOOL: np.bool_}


def evaluate(values: Sequence[Value], memory: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """The arrays of `values`, given those of the buffers and tables that they read."""
    arrays: dict[Value, NDArray[Any]] = {}
    for value in ordered(values):
        meaning = OPS[value.op].meaning
        if "fixed" in value.attributes:
            result = value.attributes["fixed"].array
        elif meaning is None:
            result = memory[value.attributes["name"]]
        else:
            result = meaning(*(arrays[x] for x in value.inputs), **settings_of(value))
            result = result[value.attributes["result"]] if "result" in value.attributes else result
        arrays[value] = np.asarray(result, _TYPES[value.dtype])
    return [arrays[value] for value in values]
