"""The fields of a column or a statistic in a model file: what is small in the header, and the rest as tensors."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_MOST_WORDS_IN_HEADER = 1_000  # safetensors limits a header to 100 MB


def stored(part: Any, place: str, tensors: dict[str, NDArray[Any]]) -> dict[str, Any]:
    """Its entry in the header. Adds the tensors that this names, whose names start with `place`."""
    entry = {"kind": part.kind}
    for field in fields(part):
        value, name = getattr(part, field.name), f"{place}/{field.name}"
        if isinstance(value, np.ndarray):
            tensors[name], value = value, {"array": name}
        elif isinstance(value, tuple) and len(value) > _MOST_WORDS_IN_HEADER:
            _, ends, letters = pa.array(value, pa.large_string()).buffers()
            tensors[f"{name}/lengths"] = np.diff(np.frombuffer(ends, np.int64, len(value) + 1)).astype(np.int32)
            tensors[name], value = np.frombuffer(letters, np.uint8), {"words": name}
        entry[field.name] = value
    return entry


def with_tensors(entry: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """The fields again."""

    def value_of(saved: Any) -> Any:
        if not isinstance(saved, dict):
            return saved
        if "array" in saved:
            return tensors[saved["array"]]
        lengths = tensors[f"{saved['words']}/lengths"]
        buffers = np.r_[0, np.cumsum(lengths, dtype=np.int64)], tensors[saved["words"]]
        words = pa.LargeStringArray.from_buffers(len(lengths), *map(pa.py_buffer, buffers))
        words.validate(full=True)
        return tuple(words.to_pylist())

    return {name: value_of(saved) for name, saved in entry.items()}
