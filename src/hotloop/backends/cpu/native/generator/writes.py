"""What a region's kernel writes to memory: its outputs and its stores, in one form."""

from dataclasses import dataclass

from hotloop.compiler.regions import Region, sums_rows
from hotloop.ir import Value
from hotloop.ops.registry import Kind, kind_of


@dataclass(frozen=True)
class Write:
    """
    destination: an output, or a store.
    sums_rows: the kernel sums the source over its rows.
    is_scalar: it is one number, in a region of many rows.
    """

    destination: Value
    source: Value
    sums_rows: bool
    is_scalar: bool

    @property
    def is_scatter(self) -> bool:
        return self.sums_rows and kind_of(self.source) is Kind.SCATTER

    @property
    def is_column_sum(self) -> bool:
        """So is the gradient of a vector of weights: each row of one operand, times a number of the other."""
        return self.sums_rows and not self.is_scatter

    @property
    def is_late(self) -> bool:
        """Whether it waits until all rows are done."""
        return self.is_column_sum or self.is_scalar

    @property
    def width(self) -> int:
        return max(self.source.shape) if self.is_column_sum else self.destination.width

    @property
    def adds(self) -> bool:
        return self.destination.op == "add_to" and not self.destination.attributes["alone"]

    @property
    def keeps_largest(self) -> bool:
        return bool(self.destination.attributes.get("keep_largest"))

    @property
    def is_to_table(self) -> bool:
        return self.destination.attributes.get("target", self.destination).op == "table"

    @property
    def index(self) -> Value | None:
        return self.destination.inputs[1] if self.destination.attributes.get("indexed") else None

    @property
    def condition(self) -> Value | None:
        is_conditional = self.destination.op == "assign" and len(self.destination.inputs) == 2
        return self.destination.inputs[1] if is_conditional and self.index is None else None

    @property
    def operands(self) -> tuple[Value, ...]:
        """What must be in registers for it."""
        if self.sums_rows:
            return self.source.inputs
        return self.destination.inputs if kind_of(self.destination) is Kind.STORE else (self.source,)

    @property
    def rows_may_collide(self) -> bool:
        """Whether two rows may change the same memory, so that one thread must take them all."""
        return self.is_scatter or self.keeps_largest


def writes_of(region: Region) -> list[Write]:
    found = []
    for destination, source in [(x, x) for x in region.outputs] + [(x, x.inputs[0]) for x in region.stores]:
        is_summed = source in region.members and sums_rows(source)
        found.append(Write(destination, source, is_summed, not is_summed and destination.rows != region.rows))
    return found
