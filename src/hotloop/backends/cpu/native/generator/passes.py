"""Where in a region's kernel each value is computed. `region.py` has the kernel's outline."""

from collections.abc import Iterable, Sequence

from hotloop.backends.cpu.native.generator.writes import Write
from hotloop.compiler.regions import Region, sums_rows
from hotloop.ir import Value
from hotloop.ops.registry import Kind, kind_of


def streamed_inputs(value: Value) -> tuple[Value, ...]:
    """The inputs of which a kernel needs only the row in hand. It reads the others in memory: tables and weights."""
    if kind_of(value) is Kind.LOOKUP:
        return value.inputs[1:]
    if kind_of(value) is Kind.PRODUCT and not sums_rows(value):
        return value.inputs[:1]
    return value.inputs


def _reduces_row(value: Value) -> bool:
    is_dot_product = kind_of(value) is Kind.PRODUCT and not sums_rows(value) and value.inputs[0].width > 1
    return is_dot_product or kind_of(value) is Kind.ROW_REDUCTION


class Passes:
    """Each list of values is in the order of computing, and these have one list for each pass:

    columns: computed before it.
    wide: computed or loaded in it.
    recalled: the wide values that it takes from an earlier pass. They are all in `kept`.
    reductions: the row reductions that are complete at its end.
    """

    def __init__(self, region: Region, writes: Sequence[Write]) -> None:
        self.inputs = set(region.inputs)
        in_rows = [write for write in writes if not write.is_scalar]
        self.wide_writes = [write for write in in_rows if write.width > 1]
        self.narrow_writes = [write for write in in_rows if write.width == 1]
        values = self._needed(x for write in writes for x in write.operands)
        self.width = max([x.width for x in values] + [write.width for write in writes])
        self.scalars = [x for x in values if x.width == 1 and x.rows != region.rows]

        earliest: dict[Value, int] = {}  # the first pass in which a value can be known
        for value in values:
            earliest[value] = max((earliest[x] for x in self._operands(value)), default=0) + self._reduces(value)
        self.count = max(earliest.values(), default=0) + 1
        self.columns: list[list[Value]] = [[] for _ in range(self.count)]
        self.reductions: list[list[Value]] = [[] for _ in range(self.count)]
        for value in values:
            if self._reduces(value):
                self.reductions[earliest[value] - 1].append(value)
            elif value.width == 1 and value.rows == region.rows:
                self.columns[earliest[value]].append(value)

        self.wide: list[list[Value]] = []
        self.recalled: list[list[Value]] = []
        computed: set[Value] = set()
        for number, reductions in enumerate(self.reductions):
            wanted = [x for reduction in reductions for x in self._operands(reduction)]
            if number == self.count - 1:
                wanted += [x for write in self.wide_writes for x in write.operands]
            needed = self._needed(wanted, given=computed, only_wide=True)
            self.wide.append([x for x in needed if x not in computed])
            self.recalled.append([x for x in needed if x in computed])
            computed.update(x for x in needed if x not in self.inputs)  # an input is as quick to load again
        self.kept = list(dict.fromkeys(x for recalled in self.recalled for x in recalled))

    def _operands(self, value: Value) -> tuple[Value, ...]:
        return () if value in self.inputs else streamed_inputs(value)

    def _reduces(self, value: Value) -> bool:
        return value not in self.inputs and _reduces_row(value)

    def _needed(self, wanted: Iterable[Value], given: Iterable[Value] = (), only_wide: bool = False) -> list[Value]:
        """The wanted values after all that they are computed from, as far back as those that are given.

        The order follows from the structure alone, so that equal layers get equal kernels.
        """
        found: dict[Value, None] = {}
        ends = set(given)
        pending = [(x, False) for x in reversed(list(wanted))]
        while pending:
            value, has_operands = pending.pop()
            if value in found or (only_wide and value.width == 1):
                continue
            if has_operands or value in ends:
                found[value] = None
            else:
                pending += [(value, True), *((x, False) for x in reversed(self._operands(value)))]
        return list(found)
