"""Writing a safetensors file one tensor at a time. The library's own writers hold further copies of them all."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError

LENGTH_BYTES = 8  # a file starts with the length of its JSON
_ALIGNMENT = 8  # of the first tensor. The widest types come first, so each of the others is aligned too.
_TYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


def write_tensors(path: Path, tensors: Mapping[str, NDArray[Any]], metadata: Mapping[str, str]) -> None:
    """The arrays may have any strides and byte order."""
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    start = 0
    for name in names:
        array = tensors[name]
        if array.dtype.name not in _TYPES:
            raise InputError(f"A model file cannot hold {name}, an array of type {array.dtype}.")
        offsets = start, start + array.nbytes
        header[name] = {"dtype": _TYPES[array.dtype.name], "shape": array.shape, "data_offsets": offsets}
        start += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    path.write_bytes(len(text).to_bytes(LENGTH_BYTES, "little") + text)
    with path.open("ab") as file:
        for name in names:
            stored = np.ascontiguousarray(tensors[name], tensors[name].dtype.newbyteorder("<"))
            file.write(stored.reshape(-1).view(np.uint8).data)
