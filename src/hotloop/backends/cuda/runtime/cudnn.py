"""cuDNN's fused attention, through its Python front end. Both are optional, and loaded only when a plan is built."""

import sys
import warnings
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from hotloop.backends.cuda.launches import AttentionShape
from hotloop.errors import DeviceError

_BF16_BYTES = 2


def installed_versions() -> dict[str, str]:
    """Of cuDNN's packages, without loading any. Tuning starts afresh when they change."""
    names = "nvidia-cudnn-frontend", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"
    return {name: found.version for name in names for found in metadata.distributions(name=name)}


@cache
def _front_end() -> tuple[Any, int]:
    """The module and a handle."""
    try:
        cudnn = _imported()
        return cudnn, cudnn.create_handle()
    except Exception as error:
        if "nvidia-cudnn-frontend" in installed_versions():
            remedy = "To have it timed, mend the installation and delete hotloop's cache"
            warnings.warn(f"cuDNN is installed, but did not start ({error}). {remedy}.", stacklevel=1)
        raise


def _imported() -> Any:
    """It would import PyTorch where that is installed, which takes seconds."""
    for library in ("cudart", "nvrtc"):  # cuDNN opens them by name, and a wheel's folder is on no search path
        load_nvidia_dynamic_lib(library)
    modules: dict[str, Any] = sys.modules
    hides = "torch" not in modules
    modules.setdefault("torch", None)
    try:
        import cudnn
    finally:
        if hides:
            del modules["torch"]
    return cudnn


class AttentionPlan:
    """It raises if cuDNN has no kernel for the shape on this card."""

    def __init__(self, shape: AttentionShape) -> None:
        cudnn, handle = _front_end()
        bf16, fp32 = cudnn.data_type.BFLOAT16, cudnn.data_type.FLOAT
        graph = cudnn.pygraph(io_data_type=bf16, intermediate_data_type=fp32, compute_data_type=fp32, handle=handle)
        places: list[tuple[Any, str, int]] = []  # each tensor, its buffer, and the byte of it where it starts
        width = shape.heads * shape.head_size

        def place(name: str, length: int, part: int, parts: int, output: Any = None) -> Any:
            """One of the `parts` that lie side by side in a buffer's rows, as (sequence, head, place, column)."""
            sizes = [shape.count, shape.heads, length, shape.head_size]
            strides = [length * parts * width, shape.head_size, parts * width, 1]
            if output is not None:
                output.set_output(True).set_dim(sizes).set_stride(strides)
            places.append((output or graph.tensor(sizes, strides), name, part % parts * width * _BF16_BYTES))
            return places[-1][0]

        queries = shape.query_length, 0, 3 if shape.merged else 1
        keys, values = ((shape.key_length, part, 3 if shape.merged else 2) for part in (-2, -1))
        result = shape.query_length, 0, 1
        operands = place("queries", *queries), place("memory", *keys), place("memory", *values)
        scale = shape.head_size**-0.5
        # Before 9.26, some kernels take the log sums to be packed like this, whatever their strides say.
        sums = [shape.count, shape.heads, shape.query_length, 1]
        sums_strides = [shape.heads * shape.query_length, shape.query_length, 1, 1]
        if shape.task == "gradients":
            log_sums = graph.tensor(sums, sums_strides, fp32)
            given = place("result", *result), place("gradient", *result), log_sums
            of_queries, of_keys, of_values = graph.sdpa_backward(*operands, *given, attn_scale=scale)
            place("of_queries", *queries, of_queries)
            place("of_memory", *keys, of_keys)
            place("of_memory", *values, of_values)
        else:
            mixed, log_sums = graph.sdpa(*operands, generate_stats=shape.task != "result", attn_scale=scale)
            place("result", *result, mixed)
            if shape.task != "result":
                log_sums.set_output(True).set_dim(sums).set_stride(sums_strides).set_data_type(fp32)
        if shape.task != "result":
            places.append((log_sums, "log_sums", 0))
        graph.build([cudnn.heur_mode.A])
        if graph.get_workspace_size() > shape.workspace_bytes:
            raise DeviceError(f"it needs {graph.get_workspace_size():,} bytes, and has {shape.workspace_bytes:,}")
        self._graph, self._places = graph, places

    def launch(self, pointers: Mapping[str, int], stream: int) -> None:
        cudnn, handle = _front_end()
        cudnn.set_stream(handle, stream)
        bound = {tensor: pointers[name] + start for tensor, name, start in self._places}
        self._graph.execute(bound, pointers["workspace"], handle)
