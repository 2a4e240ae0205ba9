"""Fusion: which values are computed together. It looks at structure and at what fits on chip, never at a model.

Pinned values are placed in order, each by the first of `_RULES` that applies to it. Regions run in the order in which
they were opened, and no value joins one that runs before its inputs are ready, so no cycle can form.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from hotloop.compiler.regions import PinnedGraph, Region, Role, rows_walked, sums_rows
from hotloop.ir import ONE, Rows, Value
from hotloop.ops.memory import name_of
from hotloop.ops.registry import Kind, kind_of, settings_of

# One layer's narrow products: forward, input gradient and weight gradient. A region holds two layers' worth.
_PRODUCTS_PER_LAYER = 3
_MOST_SIBLINGS = 3  # vector products in a region, whose weights are all in registers at once


@dataclass
class _Draft:
    """A region that is still taking members."""

    rows: Rows
    members: list[Value] = field(default_factory=list)
    matrices: set[Value] = field(default_factory=set)  # those in whose memory lies what it computes or reads
    names_read: set[str] = field(default_factory=set)  # of buffers and tables


@dataclass
class _Placement:
    """The regions so far, in the order in which they will run, and the position of each placed value's region."""

    graph: PinnedGraph
    drafts: list[_Draft] = field(default_factory=list)
    home: dict[Value, int] = field(default_factory=dict)

    @property
    def new_region(self) -> int:
        return len(self.drafts)

    def put(self, value: Value, position: int) -> None:
        if position == self.new_region:
            self.drafts.append(_Draft(rows_walked(value)))
        self.home[value] = position
        draft = self.drafts[position]
        reads = self.graph.reads(value)
        draft.members.append(value)
        draft.matrices.update(self.graph.place(x).base for x in (value, *reads) if x.rows != ONE)
        draft.names_read.update(name_of(x) for x in reads if "name" in x.attributes)

    def allowed(self, value: Value) -> range:
        """The positions of the regions that run late enough to compute a value."""
        whole = self.graph.read_whole(value)
        earliest = 0
        for x in self.graph.reads(value):
            if x in self.home:
                needs_whole_kernel = x in whole or _is_finished_late(self.graph, x)
                earliest = max(earliest, self.home[x] + 1 if needs_whole_kernel else self.home[x])
        if value.op == "assign":  # whatever reads the buffer must see it as it was
            readers = [position for position, draft in enumerate(self.drafts) if name_of(value) in draft.names_read]
            earliest = max([earliest, *readers])
        return range(earliest, len(self.drafts))

    def leader(self, position: int) -> Value:
        """The first member of a region, which decides what kind of kernel it is."""
        return self.drafts[position].members[0]

    def is_closed(self, position: int) -> bool:
        """An op's own kernel has no place for other work, and nor has a large product that walks no batch's rows."""
        leader = self.leader(position)
        return _is_finished_late(self.graph, leader) and self.graph.role(leader) is not Role.ACROSS_ROWS

    def fits(self, value: Value, position: int) -> bool:
        return _fits(self.graph, [*self.drafts[position].members, value])


def fuse(graph: PinnedGraph) -> list[Region]:
    placement = _Placement(graph)
    # Assignments come last, so that every other value sees a buffer as it was before.
    for value in sorted(graph.pinned, key=lambda x: x.op == "assign"):
        if graph.role(value) is Role.VIEW:  # it is in no region, and counts as the last that writes any of it
            placement.home[value] = max(placement.home.get(x, -1) for x in value.inputs)
            continue
        answers = (rule(placement, value) for rule in _RULES)
        placement.put(value, next(position for position in answers if position is not None))
    regions = [graph.region(draft.members) for draft in placement.drafts]
    _check_no_stale_reads(regions)
    return regions


def _results_of_one_call_stay_together(placement: _Placement, value: Value) -> int | None:
    """An op with a kernel of its own writes all of its results in one launch, and nothing else."""
    if placement.graph.role(value) is not Role.OPAQUE:
        return None
    for other in placement.graph.consumers[value.inputs[0]]:
        if other in placement.home and _same_call(other, value):
            return placement.home[other]
    return placement.new_region


def _sum_goes_straight_to_its_buffer(placement: _Placement, value: Value) -> int | None:
    """The kernel that makes a parameter's gradient adds it to the gradient buffer, which saves a temporary."""
    if value.op != "add_to":
        return None
    graph = placement.graph
    (term,) = value.inputs
    if graph.role(term) is Role.VIEW:
        return None
    if term in placement.home and graph.only_store_of(term) is value and _is_finished_late(graph, term):
        return placement.home[term]
    return None


def _scaled_sum_goes_with_its_product(placement: _Placement, value: Value) -> int | None:
    """A product of parameters, as in an optimizer's rule, takes no other work, but the library does that in passing."""
    found = placement.graph.scaled_sum(value) if placement.graph.rules.enabled else None
    if found is None or placement.home[found.addend] >= placement.home[found.product]:
        return None
    return placement.home[found.product]


def _products_of_the_same_rows_stay_together(placement: _Placement, value: Value) -> int | None:
    """As the two of a gated layer do. They share the operand and the launch, and what joins them can follow."""
    graph = placement.graph
    if graph.role(value) is not Role.PRODUCT or not graph.rules.enabled:
        return None
    for position in placement.allowed(value):
        leader = placement.leader(position)
        if graph.is_vector_product(value):
            is_sibling = graph.is_vector_product(leader) and leader.inputs[0] is value.inputs[0]
        else:
            is_alone = len(graph.large_products(placement.drafts[position].members)) == 1
            is_sibling = is_alone and graph.are_a_pair(leader, value)
        if is_sibling and placement.fits(value, position):
            return position
    return None


def _large_product_leads_a_region(placement: _Placement, value: Value) -> int | None:
    """It needs its operands whole and in memory. With fusion switched off, every value leads one."""
    if placement.graph.role(value) is Role.PRODUCT or not placement.graph.rules.enabled:
        return placement.new_region
    return None


def _assignment_joins_the_one_that_it_must_not_follow(placement: _Placement, value: Value) -> int | None:
    """It reads a buffer that another assignment overwrites, and only that one's kernel still has the old numbers."""
    if value.op != "assign":
        return None
    read = {name_of(x) for x in placement.graph.reads(value) if "name" in x.attributes}
    for position in placement.allowed(value):
        if any(x.op == "assign" and name_of(x) in read for x in placement.drafts[position].members):
            return position
    return None


def _recomputed_value_goes_last(placement: _Placement, value: Value) -> int | None:
    """It is there to spare the newest kernel a read, so in any earlier one it would only be stored again."""
    if not value.attributes.get("recomputed"):
        return None
    for position in reversed(placement.allowed(value)):
        makes_rows = not _is_finished_late(placement.graph, placement.leader(position))
        if makes_rows and placement.drafts[position].rows == value.rows:
            return position if placement.fits(value, position) else placement.new_region
    return placement.new_region


def _counter_rides_along(placement: _Placement, value: Value) -> int | None:
    """Arithmetic on scalars costs a generated kernel nothing, but would keep a large product from the library."""
    graph = placement.graph
    if not (value.is_scalar and rows_walked(value) == ONE and graph.widths(value) == {1}):
        return None
    for position in placement.allowed(value):
        if not placement.is_closed(position) and graph.role(placement.leader(position)) is not Role.PRODUCT:
            return position
    return placement.new_region


def _value_joins_its_data(placement: _Placement, value: Value) -> int:
    """The earliest kernel that has one of its matrices on chip saves a read. An unrelated one would only grow."""
    reads = placement.graph.reads(value)
    bases = {placement.graph.place(x).base for x in (value, *reads)}
    for position in placement.allowed(value):
        draft = placement.drafts[position]
        if placement.is_closed(position) or draft.rows != rows_walked(value):
            continue
        shares_data = bool(bases & draft.matrices) or any(placement.home.get(x) == position for x in reads)
        updates_in_place = value.op == "assign" and name_of(value) in draft.names_read
        if (shares_data or updates_in_place) and placement.fits(value, position):
            return position
    return placement.new_region


# Each gives the position of a value's region, or None if it does not apply to that value.
_RULES: list[Callable[[_Placement, Value], int | None]] = [
    _results_of_one_call_stay_together,
    _sum_goes_straight_to_its_buffer,
    _scaled_sum_goes_with_its_product,
    _products_of_the_same_rows_stay_together,
    _large_product_leads_a_region,
    _assignment_joins_the_one_that_it_must_not_follow,
    _recomputed_value_goes_last,
    _counter_rides_along,
    _value_joins_its_data,
]


def _same_call(a: Value, b: Value) -> bool:
    return (a.op, a.inputs, settings_of(a)) == (b.op, b.inputs, settings_of(b))


def _is_finished_late(graph: PinnedGraph, value: Value) -> bool:
    """Whether a value is unknown until its kernel has ended, so that nothing in that kernel can use it."""
    role = graph.role(value)
    if role is Role.PRODUCT:
        return sums_rows(value) or not value.rows.name
    return role in (Role.ACROSS_ROWS, Role.OPAQUE, Role.VIEW)


def _fits(graph: PinnedGraph, members: list[Value]) -> bool:
    """Whether one kernel can hold these: rows of one wide width, and a bounded number of narrow products."""
    rules = graph.rules
    roles = {x: graph.role(x) for x in members}
    wide = {width for x in members for width in graph.widths(x) if width > rules.narrow}
    wide |= {x.width for x in members if roles[x] is Role.PRODUCT}
    if len(wide) > 1:  # a kernel's columns are tiled one way
        return False
    if graph.is_vector_product(members[0]):  # its tile is a few elements of one row
        others = [x for x in members if not graph.is_vector_product(x)]
        return len(members) - len(others) <= _MOST_SIBLINGS and all(kind_of(x) is Kind.POINTWISE for x in others)
    tiles = [graph.weight_tile(x) for x in members if kind_of(x) is Kind.PRODUCT and roles[x] is not Role.PRODUCT]
    if sum(tile > 0 for tile in tiles) > 2 * _PRODUCTS_PER_LAYER:
        return False
    if Role.WHOLE_ROW not in roles.values():  # a strip of the columns needs only that strip of the weights
        return True
    if max(tiles, default=0) > rules.weights or sum(tiles) > _PRODUCTS_PER_LAYER * rules.weights:
        return False
    if max(wide) <= rules.resident:
        return True
    # A row that is read in pieces leaves nowhere to keep weights, or a running sum for each column.
    return not any(tiles) and not any(roles[x] is Role.ACROSS_ROWS and graph.widths(x) & wide for x in members)


def _check_no_stale_reads(regions: list[Region]) -> None:
    written: set[str] = set()
    for region in regions:
        stale = written & {name_of(x) for x in region.inputs if "name" in x.attributes}
        assert not stale, f"{sorted(stale)} would be read after being written"
        written |= {name_of(store) for store in region.stores}
