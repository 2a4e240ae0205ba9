"""The plans of ops that have kernels of their own."""

from collections.abc import Callable

from hotloop.backends.cuda.launches import KernelLaunch, written_launch
from hotloop.backends.cuda.layout import Layout
from hotloop.backends.cuda.lowering import newton_schulz
from hotloop.backends.cuda.lowering.attention import Attention
from hotloop.backends.cuda.lowering.options import Plan
from hotloop.compiler.regions import Region
from hotloop.sizes import ceil_div, next_power_of_two

_LARGEST_BLOCK = 2048  # for four warps
_WARPS_TO_FILL = 8  # a multiprocessor


def _only(launch: KernelLaunch) -> dict[str, Plan]:
    return {"own": [{launch.kernel.name: lambda: [launch]}]}


def _warps(layout: Layout, programs: int, least: int, most: int) -> int:
    """Where programs are too few to fill the card, each gets more warps, and so waits for fewer rounds of loads."""
    warps = least
    while 2 * warps <= most and 2 * warps * programs <= _WARPS_TO_FILL * layout.target.card.multiprocessors:
        warps *= 2
    return warps


def _cached_attention(layout: Layout, region: Region) -> dict[str, Plan]:
    (value,) = region.members
    names = "queries", "keys", "values", "cache", "ancestry", "start", "step", "result"
    buffers = dict(zip(names, map(layout.buffer, (*value.inputs, value)), strict=True))
    pattern, rows = value.attributes["pattern"], value.rows.size
    sizes = {"rows": rows, "heads": pattern.heads, "group": pattern.group, "size": pattern.head_size}
    sizes |= {"tile": next_power_of_two(pattern.head_size), "scale": pattern.scale, "window": pattern.window}
    sizes |= {f"{name}_pitch": x.pitch for name, x in buffers.items() if name not in ("start", "step")}
    sizes["result_columns"] = buffers["result"].columns
    lanes = 16 if sizes["tile"] <= 64 else 8  # in a warp. More would spill registers.
    warps = _warps(layout, rows * pattern.heads, 1, min(8, buffers["ancestry"].columns // (2 * lanes)))
    sizes |= {"warps": warps, "lanes": warps * lanes}
    function, overlaps = "cached_attention.cached_attention", layout.target.card.overlaps_launches
    return _only(written_launch(function, rows * pattern.heads, buffers, "cache result", overlaps, **sizes))


def _sum_by_sequence(layout: Layout, region: Region) -> dict[str, Plan]:
    (value,) = region.members
    x, offsets = value.inputs
    is_even, result = offsets.op == "constant", layout.buffer(value)  # no offsets are read then
    buffers = {"matrix": layout.buffer(x), "offsets": result if is_even else layout.buffer(offsets), "result": result}
    columns = min(128, next_power_of_two(result.pitch))
    sizes = {"even_length": is_even * value.attributes["longest"], "pitch": result.pitch}
    sizes |= {"rows": _LARGEST_BLOCK // columns, "columns": columns}
    programs, overlaps = result.rows * ceil_div(result.pitch, columns), layout.target.card.overlaps_launches
    return _only(written_launch("sequence_sums.sum_by_sequence", programs, buffers, "result", overlaps, **sizes))


def _row_sizes(layout: Layout, region: Region) -> dict[str, int]:
    rows = region.members[0].inputs[0]
    warps = _warps(layout, rows.rows.size, 4, min(16, 4 * rows.width // _LARGEST_BLOCK))
    block = min(_LARGEST_BLOCK * warps // 4, next_power_of_two(rows.width))
    return {"width": rows.width, "pitch": layout.buffer(rows).pitch, "block": block, "warps": warps}


def _best(layout: Layout, region: Region) -> dict[str, Plan]:
    first = region.members[0]
    group = first.attributes["group"]
    buffers = {"scores": layout.buffer(first.inputs[0])}
    buffers |= {name: layout.result(region, place, first) for place, name in enumerate(("rows", "columns", "values"))}
    sizes = {"group": group, "group_tile": next_power_of_two(group)} | _row_sizes(layout, region)
    programs, overlaps = first.rows.size // group, layout.target.card.overlaps_launches
    return _only(written_launch("ranking.best", programs, buffers, "rows columns values", overlaps, **sizes))


def _cutoff(layout: Layout, region: Region) -> dict[str, Plan]:
    (value,) = region.members
    names = "weights", "count", "share", "result"
    buffers = dict(zip(names, map(layout.buffer, (*value.inputs, value)), strict=True))
    sizes, overlaps = _row_sizes(layout, region), layout.target.card.overlaps_launches
    return _only(written_launch("ranking.cutoff", value.rows.size, buffers, "result", overlaps, **sizes))


PLANS: dict[str, Callable[[Layout, Region], dict[str, Plan]]] = {
    "attention": lambda layout, region: Attention(layout, region.members[0]).forward_plans(),
    "attention_gradient": lambda layout, region: Attention(layout, region.members[0].inputs[1]).backward_plans(region),
    "cached_attention": _cached_attention,
    "sum_by_sequence": _sum_by_sequence,
    "best": _best,
    "cutoff": _cutoff,
    "newton_schulz": newton_schulz.plans,
}
