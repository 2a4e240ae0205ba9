"""The launch that does a kernel's work in compiled code."""

from collections.abc import Callable
from dataclasses import dataclass

from hotloop.backends.cpu.kernels import Kernel, OpaqueKernel, ProductKernel
from hotloop.backends.cpu.native.generator.expressions import POINTWISE, REDUCTIONS
from hotloop.backends.cpu.native.generator.matrices import Strides
from hotloop.backends.cpu.native.generator.region import region_kernel
from hotloop.backends.cpu.native.generator.writes import writes_of
from hotloop.backends.cpu.native.kernels.products import product_launch
from hotloop.backends.cpu.native.launches import Launch, Part, count_parts, scratch_of_parts, spans
from hotloop.backends.cpu.native.target import Target
from hotloop.compiler.regions import Region
from hotloop.ir import Value
from hotloop.ops.registry import Kind, kind_of

_ELEMENTS_PER_MICROSECOND = 5_000  # that one core computes, loads or stores, over the ops of a typical region
_ELEMENTS_OF_A_COLUMN = 8  # its one number in a row takes about as long as a vector

# For each op with a kernel of its own: (region, strides, lanes, threads) to its launch.
OWN_KERNELS: dict[str, Callable[[Region, Strides, int, int], Launch]] = {}


def has_native_form(value: Value) -> bool:
    tables = {Kind.POINTWISE: POINTWISE, Kind.ROW_REDUCTION: REDUCTIONS, Kind.OPAQUE: OWN_KERNELS}
    return kind_of(value) not in tables or value.op in tables[kind_of(value)]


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
        microseconds = 0.05 + elements / _ELEMENTS_PER_MICROSECOND
        may_collide = any(write.rows_may_collide for write in writes_of(region))
        rows = spans(region.rows.size, 1 if may_collide else count_parts(microseconds, self.threads))
        scratches, total = scratch_of_parts(scratch_bytes, len(rows))
        parts: list[Part] = [
            {"first": first, "stop": stop, "scratch": scratch, "parts": len(rows)}
            for (first, stop), scratch in zip(rows, scratches, strict=True)
        ]
        return Launch(kernel, parts, microseconds, total)
