"""Running a bare graph on a backend, for ops that no single layer isolates."""

import ml_dtypes
import numpy as np

from hotloop.backends.cuda.lowering.selection import Selector
from hotloop.ir import DType, ordered
from hotloop.ops.constants import fixed_array
from hotloop.ops.memory import assign, buffer, name_of

TYPES = {DType.REAL: np.float32, DType.INT: np.int32, DType.BF16: ml_dtypes.bfloat16}


def run_graph(backend, values, arrays):
    """The arrays of `values`, and those of the buffers that they read as they are afterwards."""
    leaves = {name_of(x): x for x in ordered(values) if x.op == "buffer" and fixed_array(x) is None}
    results = [buffer(f"result {number}", x.rows, x.width, x.dtype) for number, x in enumerate(values)]
    memory = {name_of(x): backend.empty(_stored(backend, x), TYPES[x.dtype]) for x in results}
    for name, leaf in leaves.items():
        padded = np.zeros(_stored(backend, leaf), TYPES[leaf.dtype])
        padded[: leaf.rows.size, : leaf.width] = arrays[name]
        memory[name] = backend.adopt(padded)
    backend.compile(list(map(assign, results, values)), memory).run({})

    def read(x):
        return backend.read(memory[name_of(x)])[: x.rows.size, : x.width]

    return list(map(read, results)), {name: read(leaf) for name, leaf in leaves.items()}


def _stored(backend, value):
    return value.rows.size if value.rows.name else backend.padded(value.rows.size), backend.padded(value.width)


def choose_candidate(monkeypatch, plan_number, option_number):
    """Makes the CUDA backend take another of each region's implementations than its default, where that can run."""
    default = Selector._default

    def chosen(self, site):
        name = list(site.plans)[plan_number % len(site.plans)]
        choice = name, [list(stage)[option_number % len(stage)] for stage in site.plans[name]]
        return choice if self._can_run(site.launches(choice)) else default(self, site)

    monkeypatch.setattr(Selector, "_default", chosen)


def pointers_of_members(shape, pointers, strides):
    """The pointers of each of the products that one call of the library stands for."""
    items = [2 if x == "bf16" else 4 for x in [shape.precision.operand_type] * 2 + [shape.out_type] * 3]
    steps = [stride * item for stride, item in zip(strides or [0] * 5, items, strict=True)]
    return [[x + member * step for x, step in zip(pointers, steps, strict=True)] for member in range(shape.members)]
