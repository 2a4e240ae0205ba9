"""cuBLASLt, through nvmath-python's bindings.

The library is column-major. A row-major `out = a @ b` is its `outᵀ = bᵀ @ aᵀ`, so its A is our b and its B our a.
"""

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from nvmath.bindings import cublasLt as lt

from hotloop.backends.cuda.launches import ALGORITHMS, ProductShape

_DATA_TYPES = {"fp32": 0, "bf16": 14}  # CUDA_R_32F, CUDA_R_16BF
_COMPUTE_TYPES = {"bf16": 68, "tf32": 77, "ieee": 68}  # CUBLAS_COMPUTE_32F, and its _FAST_TF32
_REDUCE_IN_COMPUTE_TYPE, _REDUCE_ANYHOW = 2, 7
_WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper


def _set(setter: Callable[..., None], target: int, attribute: Any, number: int, dtype: str) -> None:
    value = np.array([number], dtype)
    setter(target, attribute, value.ctypes.data, value.nbytes)


class Library:
    def __init__(self) -> None:
        self.handle = lt.create()
        self.version = lt.get_version()
        self._workspaces: dict[int | None, Any] = {}
        self.workspace(None)

    def workspace(self, side_stream: int | None) -> Any:
        """Calls that may run at once each have their own. It is made on first use, which may be inside a capture."""
        if side_stream not in self._workspaces:
            with cupy.cuda.Stream.null:
                self._workspaces[side_stream] = cupy.empty(_WORKSPACE_BYTES, np.uint8)
        return self._workspaces[side_stream]


class Product:
    """One shape of product, with the algorithms that cuBLASLt suggests for it. There may be none."""

    def __init__(self, library: Library, shape: ProductShape) -> None:
        self._library = library
        self._scales = np.array([*shape.scales, 0], np.float32)  # the last is for no addend
        self._description = lt.matmul_desc_create(_COMPUTE_TYPES[shape.precision.products], _DATA_TYPES["fp32"])
        self._describe(lt.MatmulDescAttribute.TRANSA, shape.transpose_b)
        self._describe(lt.MatmulDescAttribute.TRANSB, shape.transpose_a)
        if shape.bias or shape.relu:
            name = "RELU_BIAS" if shape.bias and shape.relu else "BIAS" if shape.bias else "RELU"
            self._describe(lt.MatmulDescAttribute.EPILOGUE, lt.Epilogue[name])
        if shape.bias:  # the suggestions depend on the pointer's alignment
            self._describe(lt.MatmulDescAttribute.BIAS_POINTER, library.workspace(None).data.ptr, "uint64")
        operand = shape.precision.operand_type
        matrices = [*shape.matrices, shape.matrices[2]]
        self._layouts = self._a, self._b, self._out, self._addend = [
            lt.matrix_layout_create(_DATA_TYPES[dtype], columns, rows, pitch)
            for (rows, columns, pitch), dtype in zip(matrices, [operand] * 2 + [shape.out_type] * 2, strict=True)
        ]
        if shape.members > 1:  # for the suggestions, as if each one's matrix followed the last. A launch says more.
            for layout in self._layouts:
                _set(
                    lt.matrix_layout_set_attribute, layout, lt.MatrixLayoutAttribute.BATCH_COUNT, shape.members, "int32"
                )
            a, b, out = (rows * pitch for rows, _, pitch in shape.matrices)
            self._set_strides(a, b, out, shape.bias * shape.out[1], out)

        preference, keys = lt.matmul_preference_create(), lt.MatmulPreferenceAttribute
        # Parts of a split sum are added in fp32, and in a fixed order where that is asked for.
        scheme = _REDUCE_IN_COMPUTE_TYPE if shape.deterministic or shape.out_type == "bf16" else _REDUCE_ANYHOW
        _set(lt.matmul_preference_set_attribute, preference, keys.REDUCTION_SCHEME_MASK, scheme, "uint32")
        _set(lt.matmul_preference_set_attribute, preference, keys.MAX_WORKSPACE_BYTES, _WORKSPACE_BYTES, "uint64")
        for matrix in "ABCD":
            key = keys[f"MIN_ALIGNMENT_{matrix}_BYTES"]
            _set(lt.matmul_preference_set_attribute, preference, key, shape.alignment, "uint32")
        self._found, count = lt.MatmulHeuristicResult(ALGORITHMS), np.zeros(1, np.int32)
        layouts = self._b, self._a, self._addend, self._out
        try:
            lt.matmul_algo_get_heuristic(
                library.handle, self._description, *layouts, preference, ALGORITHMS, self._found.ptr, count.ctypes.data
            )
        except lt.cuBLASLtError:  # not supported: another plan takes over
            count[0] = 0
        finally:
            lt.matmul_preference_destroy(preference)
        self.algorithms = int(count[0])

    def launch(
        self, algorithm: int, pointers: Sequence[int], strides: Sequence[int], stream: int, workspace: Any
    ) -> None:
        a, b, out, bias, addend = pointers  # the last two are 0 where there is none
        if bias:
            self._describe(lt.MatmulDescAttribute.BIAS_POINTER, bias, "uint64")
        if strides:
            self._set_strides(*strides[:4], strides[4] if addend else strides[2])
        scales = self._scales.ctypes.data
        lt.matmul(
            self._library.handle,
            self._description,
            *(scales, b, self._b, a, self._a),
            *(scales + (4 if addend else 8), addend or out, self._addend, out, self._out),
            self._found[algorithm].ptr,  # the algorithm is a result's first field
            *(workspace.data.ptr, workspace.size, stream),
        )

    def _set_strides(self, *strides: int) -> None:
        a, b, out, bias, addend = strides
        for layout, stride in zip(self._layouts, (a, b, out, addend), strict=True):
            _set(lt.matrix_layout_set_attribute, layout, lt.MatrixLayoutAttribute.STRIDED_BATCH_OFFSET, stride, "int64")
        self._describe(lt.MatmulDescAttribute.BIAS_BATCH_STRIDE, bias, "int64")

    def _describe(self, attribute: Any, number: int, dtype: str = "int32") -> None:
        _set(lt.matmul_desc_set_attribute, self._description, attribute, number, dtype)
