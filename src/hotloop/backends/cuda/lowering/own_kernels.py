"""The plans of ops that have kernels of their own."""

from collections.abc import Callable, Mapping

from hotloop.backends.cuda.launches import Buffer, kernel_file, kernel_launch
from hotloop.backends.cuda.layout import Layout
from hotloop.backends.cuda.lowering.attention import Attention
from hotloop.backends.cuda.lowering.options import Plan
from hotloop.compiler.regions import Region
from hotloop.sizes import next_power_of_two

_LARGEST_BLOCK = 2048


def _only(
    layout: Layout,
    file: str,
    name: str,
    programs: int,
    reads: Mapping[str, Buffer],
    writes: Mapping[str, Buffer],
    warps: int,
    **constants: int,
) -> dict[str, Plan]:
    launch = kernel_launch(
        kernel_file(file),
        name,
        (programs,),
        {**reads, **writes},
        writes=tuple(writes.values()),
        overlaps=layout.target.card.overlaps_launches,
        warps=warps,
        constants=constants,
    )
    return {"own": [{name: lambda: [launch]}]}


def _cached_attention(layout: Layout, region: Region) -> dict[str, Plan]:
    (value,) = region.members
    reads = dict(zip(("merged", "cache", "ancestry", "position"), map(layout.buffer, value.inputs), strict=True))
    writes = {"cache": reads["cache"], "result": layout.buffer(value)}
    heads = value.attributes["heads"]
    rows = value.rows.size
    size = value.width // heads
    sizes = {"rows": rows, "heads": heads, "size": size, "tile": next_power_of_two(size)}
    sizes |= {f"{name}_pitch": x.pitch for name, x in (reads | writes).items() if name != "position"}
    return _only(layout, "cached_attention", "cached_attention", rows * heads, reads, writes, 1, **sizes)


def _row_sizes(layout: Layout, region: Region) -> dict[str, int]:
    rows = region.members[0].inputs[0]
    return {
        "width": rows.width,
        "pitch": layout.buffer(rows).pitch,
        "block": min(_LARGEST_BLOCK, next_power_of_two(rows.width)),
    }


def _best(layout: Layout, region: Region) -> dict[str, Plan]:
    first = region.members[0]
    group = first.attributes["group"]
    reads = {"scores": layout.buffer(first.inputs[0])}
    writes = {name: layout.result(region, place, first) for place, name in enumerate(("rows", "columns", "values"))}
    sizes = {"group": group, "group_tile": next_power_of_two(group)} | _row_sizes(layout, region)
    return _only(layout, "ranking", "best", first.rows.size // group, reads, writes, 4, **sizes)


def _cutoff(layout: Layout, region: Region) -> dict[str, Plan]:
    (value,) = region.members
    reads = dict(zip(("weights", "count", "share"), map(layout.buffer, value.inputs), strict=True))
    writes = {"result": layout.buffer(value)}
    return _only(layout, "ranking", "cutoff", value.rows.size, reads, writes, 4, **_row_sizes(layout, region))


PLANS: dict[str, Callable[[Layout, Region], dict[str, Plan]]] = {
    "attention": lambda layout, region: Attention(layout, region.members[0]).forward_plans(),
    "attention_gradient": lambda layout, region: Attention(layout, region.members[0].inputs[1]).backward_plans(region),
    "cached_attention": _cached_attention,
    "best": _best,
    "cutoff": _cutoff,
}
