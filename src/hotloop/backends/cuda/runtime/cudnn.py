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
        places: list[tuple[Any, str]] = []  # each tensor, and the name of its buffer

        def place(name: str, length: int, output: Any = None) -> Any:
            """A matrix as (sequence, head, place, column)."""
            pitch = dict(shape.pitches)[name]
            sizes = [shape.count, shape.heads, length, shape.head_size]
            strides = [length * pitch, shape.head_size, pitch, 1]
            if output is not None:
                output.set_output(True).set_dim(sizes).set_stride(strides)
            places.append((output or graph.tensor(sizes, strides), name))
            return places[-1][0]

        queries, keys, scale = shape.query_length, shape.key_length, shape.scale
        operands = place("queries", queries), place("keys", keys), place("values", keys)
        # Before 9.26, some kernels take the log sums to be packed like this, whatever their strides say.
        sums = [shape.count, shape.heads, shape.query_length, 1]
        sums_strides = [shape.heads * shape.query_length, shape.query_length, 1, 1]
        if shape.task == "gradients":
            log_sums = graph.tensor(sums, sums_strides, fp32)
            given = place("result", queries), place("gradient", queries), log_sums
            of_queries, of_keys, of_values = graph.sdpa_backward(*operands, *given, attn_scale=scale)
            place("of_queries", queries, of_queries)
            place("of_keys", keys, of_keys)
            place("of_values", keys, of_values)
        else:
            mixed, log_sums = graph.sdpa(*operands, generate_stats=shape.task != "result", attn_scale=scale)
            place("result", queries, mixed)
            if shape.task != "result":
                log_sums.set_output(True).set_dim(sums).set_stride(sums_strides).set_data_type(fp32)
        if shape.task != "result":
            places.append((log_sums, "log_sums"))
        graph.build([cudnn.heur_mode.A])
        if graph.get_workspace_size() > shape.workspace_bytes:
            raise DeviceError(f"it needs {graph.get_workspace_size():,} bytes, and has {shape.workspace_bytes:,}")
        self._graph, self._places = graph, places

    def launch(self, pointers: Mapping[str, int], stream: int) -> None:
        cudnn, handle = _front_end()
        cudnn.set_stream(handle, stream)
        bound = {tensor: pointers[name] for tensor, name in self._places}
        self._graph.execute(bound, pointers["workspace"], handle)
