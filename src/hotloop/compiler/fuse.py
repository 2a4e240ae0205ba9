"""Fusion: which values are computed together. It looks at structure and at what fits on chip, never at a model.

Pinned values are placed in order. Each joins the first region that can hold it, from the last one that it reads
onwards, provided that the two share a matrix. Regions run in the order in which they were opened, so no cycle can form.
"""

from dataclasses import dataclass, field

from hotloop.compiler.regions import PinnedGraph, Region, Role, rows_walked, sums_rows
from hotloop.ir import ONE, Rows, Value
from hotloop.ops.memory import name_of
from hotloop.ops.registry import Kind, kind_of, settings_of

# One layer's narrow products: forward, input gradient and weight gradient. A region holds two layers' worth.
_PRODUCTS_PER_LAYER = 3


@dataclass
class _Group:
    rows: Rows
    members: list[Value] = field(default_factory=list)
    matrices: set[Value] = field(default_factory=set)
    names_read: set[str] = field(default_factory=set)


def fuse(graph: PinnedGraph) -> list[Region]:
    groups: list[_Group] = []
    home: dict[Value, int] = {}
    # Assignments come last, so that every other value sees a buffer as it was before.
    for value in sorted(graph.pinned, key=lambda x: x.op == "assign"):
        position = _place(graph, value, groups, home)
        if position is None:
            position = len(groups)
            groups.append(_Group(rows_walked(value)))
        home[value] = position
        groups[position].members.append(value)
        groups[position].matrices.update(x for x in (value, *graph.reads(value)) if x.rows != ONE)
        groups[position].names_read.update(name_of(x) for x in graph.reads(value) if "name" in x.attributes)
    regions = [graph.region(group.members) for group in groups]
    _check_no_stale_reads(regions)
    return regions


def _place(graph: PinnedGraph, value: Value, groups: list[_Group], home: dict[Value, int]) -> int | None:
    reads = graph.reads(value)
    if graph.role(value) is Role.OPAQUE:
        return next((home[x] for x in graph.consumers[value.inputs[0]] if x in home and _same_call(x, value)), None)
    if value.op == "add_to" and value.inputs[0] in home:
        source = value.inputs[0]
        if graph.only_store_of(source) is value and _is_finished_late(graph, source):
            return home[source]
    if not graph.rules.enabled or graph.role(value) is Role.PRODUCT:
        return None
    whole = graph.read_whole(value)
    first = max((home[x] + (x in whole or _is_finished_late(graph, x)) for x in reads if x in home), default=0)
    if value.attributes.get("again"):  # repeated for the sake of the newest region that makes rows
        open_ = (at for at in range(first, len(groups)) if not _is_finished_late(graph, groups[at].members[0]))
        last = max((at for at in open_ if groups[at].rows == value.rows), default=None)
        return last if last is not None and _fits(graph, [*groups[last].members, value]) else None
    target = name_of(value) if value.op == "assign" else None
    first = max([first, *(position for position, group in enumerate(groups) if target in group.names_read)])
    for position in range(first, len(groups)):
        group = groups[position]
        if _is_finished_late(graph, group.members[0]) and graph.role(group.members[0]) is not Role.ACROSS_ROWS:
            continue
        if value.is_scalar and rows_walked(value) == ONE and graph.widths(value) == {1}:
            if graph.role(group.members[0]) is not Role.PRODUCT:
                return position  # a counter rides along with any generated kernel
        elif group.rows == rows_walked(value):
            related = target in group.names_read or any(x in group.matrices or home.get(x) == position for x in reads)
            if related and _fits(graph, [*group.members, value]):
                return position
    return None


def _same_call(a: Value, b: Value) -> bool:
    return (a.op, a.inputs, settings_of(a)) == (b.op, b.inputs, settings_of(b))


def _is_finished_late(graph: PinnedGraph, value: Value) -> bool:
    """Whether a value is unknown until its kernel has ended, so that nothing in that kernel can use it."""
    role = graph.role(value)
    if role is Role.PRODUCT:
        return sums_rows(value) or not value.rows.name
    return role in (Role.ACROSS_ROWS, Role.OPAQUE)


def _fits(graph: PinnedGraph, members: list[Value]) -> bool:
    """Whether one kernel can hold these: rows of one wide width, and a bounded number of narrow products."""
    rules = graph.rules
    roles = {x: graph.role(x) for x in members}
    wide = {width for x in members for width in graph.widths(x) if width > rules.narrow}
    wide |= {x.width for x in members if roles[x] is Role.PRODUCT}
    if len(wide) > 1:
        return False
    tiles = [graph.weight_tile(x) for x in members if kind_of(x) is Kind.PRODUCT and roles[x] is not Role.PRODUCT]
    if sum(tile > 0 for tile in tiles) > 2 * _PRODUCTS_PER_LAYER:
        return False
    if Role.WHOLE_ROW not in roles.values():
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
