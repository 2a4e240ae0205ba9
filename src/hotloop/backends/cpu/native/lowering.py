"""The launch that does a kernel's work in compiled code."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from hotloop.backends.cpu.kernels import Kernel, OpaqueKernel, ProductKernel
from hotloop.backends.cpu.native.generator.expressions import POINTWISE, REDUCTIONS
from hotloop.backends.cpu.native.generator.matrices import Strides
from hotloop.backends.cpu.native.generator.region import region_kernel
from hotloop.backends.cpu.native.generator.writes import writes_of
from hotloop.backends.cpu.native.kernels import attention, cached_attention, ranking, sequences
from hotloop.backends.cpu.native.kernels.products import product_launch
from hotloop.backends.cpu.native.launches import ELEMENTS_PER_MICROSECOND, Launch, over_spans
from hotloop.backends.cpu.native.target import Target
from hotloop.compiler.regions import Region
from hotloop.ir import Value
from hotloop.ops.registry import Kind, kind_of

_ELEMENTS_OF_A_COLUMN = 8  # its one number in a row takes about as long as a vector

# For each op with a kernel of its own: (region, strides, lanes, threads) to its launch.
OWN_KERNELS: dict[str, Callable[[Region, Strides, int, int], Launch]] = {
    "attention": attention.attention,
    "attention_gradient": attention.attention_gradient,
    "cached_attention": cached_attention.cached_attention,
    "sum_by_sequence": sequences.sum_by_sequence,
    "best": ranking.best,
    "cutoff": ranking.cutoff,
}
# The generator writes the ops of any other kind by that kind's rule.
_TABLES: dict[Kind, Container[str]] = {
    Kind.POINTWISE: POINTWISE,
    Kind.ROW_REDUCTION: REDUCTIONS,
    Kind.OPAQUE: OWN_KERNELS,
}


def has_native_form(value: Value) -> bool:
    return kind_of(value) not in _TABLES or value.op in _TABLES[kind_of(value)]


@dataclass(frozen=True)
class Lowering:
    """threads: the most parts of a launch."""

    strides: Strides
    target: Target
    threads: int

    def launch(self, kernel: Kernel) -> Launch:
        region = kernel.region
        if isinstance(kernel, ProductKernel):
            return product_launch(region.members[0], region.members[-1], self.strides, self.threads)
        if isinstance(kernel, OpaqueKernel):
            return OWN_KERNELS[region.members[0].op](region, self.strides, self.target.lanes, self.threads)
        return self._generated(region)

    def _generated(self, region: Region) -> Launch:
        kernel, scratch_bytes = region_kernel(region, self.strides, self.target.lanes)
        in_rows = [x for x in (*region.inputs, *region.values, *region.outputs) if x.rows == region.rows]
        elements = region.rows.size * sum(max(x.width, _ELEMENTS_OF_A_COLUMN) for x in in_rows)
        threads = 1 if any(write.rows_may_collide for write in writes_of(region)) else self.threads
        return over_spans(kernel, region.rows.size, elements / ELEMENTS_PER_MICROSECOND, threads, scratch_bytes)
