"""The gradients of many small weights in one launch.

Alone, such a product has too few tiles for the card, so the library splits its long sum and adds up the parts. Nothing
in a step waits for it, though. So these products are put off until together they have a tile for every program that
the card holds at once. Their operands stay in memory for that long.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from hotloop.backends.cuda.launches import (
    Buffer,
    KernelLaunch,
    Launch,
    ProductLaunch,
    kernel_file,
    kernel_launch,
    specialized,
)
from hotloop.backends.cuda.target import Target
from hotloop.sizes import ceil_div, round_up

_UNIT = 8  # elements in 16 bytes of bf16
_LEAST_FILL = 0.75  # of the card. A product that fills it so far is left alone, and a launch that does not is not made
_MOST_PRODUCTS = 64  # in a launch, whose arguments may take 4 KB


@dataclass(frozen=True)
class Tile:
    """programs: that a multiprocessor holds at once."""

    rows: int
    columns: int
    warps: int
    stages: int
    programs: int

    def count(self, product: ProductLaunch) -> int:
        return ceil_div(product.out.rows, self.rows) * ceil_div(product.out.columns, self.columns)

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}, {self.warps} warps, {self.stages} stages"


TILES = (Tile(128, 128, 4, 3, programs=2), Tile(128, 256, 8, 4, programs=1))
TF32_TILE = Tile(256, 128, 4, 4, programs=1)  # the only one of its kernel


def tiles_for(target: Target) -> Sequence[Tile]:
    if target.precision.halves:
        return TILES
    return [TF32_TILE] if target.precision.rounds_to_tf32 and target.card.copies_tiles else []


def grouped(launches: Sequence[Launch], target: Target, tile: Tile) -> list[Launch] | None:
    """The same program with groups in the place of those products, or None if they are too few to fill the card."""
    room = tile.programs * target.multiprocessors
    products = {at: x for at, x in _movable(launches).items() if tile.count(x) < _LEAST_FILL * room}
    ends = dict(zip(products, accumulate(map(tile.count, products.values())), strict=True))  # among all their tiles
    groups = int(max(ends.values(), default=0) / room + 1 - _LEAST_FILL)
    ends = {at: end for at, end in ends.items() if end <= groups * room}
    if not ends:
        return None
    starts, total = {at: end - tile.count(products[at]) for at, end in ends.items()}, max(ends.values())

    # The tiles are shared out evenly, so a product may begin in one launch and end in the next.
    spans = [range(total * number // groups, total * (number + 1) // groups) for number in range(groups)]
    members = [[at for at in ends if starts[at] < span.stop and ends[at] > span.start] for span in spans]
    places = round_up(max(map(len, members)), 8)  # so that they all have one kernel
    if places > _MOST_PRODUCTS:
        return None
    result: list[list[Launch]] = [[] if at in ends else [x] for at, x in enumerate(launches)]
    for span, own in zip(spans, members, strict=True):
        firsts = [(products[at], starts[at] - span.start) for at in own]
        result[own[-1]].append(_launch(firsts, len(span), places, tile, target))
    return [launch for each in result for launch in each]


def _movable(launches: Sequence[Launch]) -> dict[int, ProductLaunch]:
    """By position, the products that the kernel can compute, at any later time."""
    last_write = {x.owner: at for at, launch in enumerate(launches) for x in launch.writes}
    users = Counter(x for launch in launches for x in {each.owner for each in launch.buffers})
    return {
        at: x
        for at, x in enumerate(launches)
        if isinstance(x, ProductLaunch)
        and _suits_the_kernel(x)
        and users[x.out] == 1
        and all(last_write.get(operand.owner, 0) < at for operand in (x.a, x.b))
    }


def _suits_the_kernel(product: ProductLaunch) -> bool:
    shape, operands = product.shape, (product.a, product.b)
    return (
        (shape.transpose_a, shape.transpose_b, shape.members, shape.scales) == (True, False, 1, (1, 1))
        and not (shape.bias or shape.relu)
        and (product.out.home, product.out.dtype, product.out.base) == ("buffer", "fp32", None)
        and product.addend in (None, product.out)
        and all(x.aligned and not x.needs_long_offsets for x in operands)
        and all(size % _UNIT == 0 for size in (*shape.out, *shape.pitches))
    )


def _launch(
    products: Sequence[tuple[ProductLaunch, int]], programs: int, places: int, tile: Tile, target: Target
) -> KernelLaunch:
    """products: each with the program that takes its first tile, which may be one of an earlier launch."""
    unused = [(products[0][0], programs)] * (places - len(products))
    each = [_arguments(*pair) for pair in (*products, *unused)]
    arguments = {f"{name}_{place}": x for place, own in enumerate(each) for name, x in own.items()}
    names, sides = list(each[0]), {"ROWS": tile.rows, "COLUMNS": tile.columns}
    lines = [
        specialized("weight_gradients", sides) if target.precision.halves else kernel_file("tf32_gradients"),
        "@type(gradient_tile)",  # in the same language, Triton or Gluon
        f"def weight_gradients({', '.join(arguments)}):",
        *(f"    {name} = {name}_0" for name in names),
        *(
            f"    {name} = tl.where(tl.program_id(0) >= first_{place}, {name}_{place}, {name})"
            for place in range(1, places)
            for name in names
        ),
        f"    gradient_tile({', '.join(names)})",
    ]
    shares = [(min(programs, first + tile.count(x)) - max(0, first)) / tile.count(x) for x, first in products]
    launch = kernel_launch(
        "\n".join(lines),
        "weight_gradients",
        (programs,),
        arguments,
        writes=tuple(x.out for x, _ in products),
        overlaps=target.card.overlaps_launches,
        summary=f"the gradients of {len(products)} weights ({tile})",
        warps=tile.warps,
        stages=tile.stages,
        operations=round(sum(share * x.operations for share, (x, _) in zip(shares, products, strict=True))),
    )
    return replace(launch, sets=tuple(out for x, _ in products for out in x.sets))


def _arguments(product: ProductLaunch, first: int) -> dict[str, Buffer | int]:
    """Those of `gradient_tile`."""
    a, b, out = product.a, product.b, product.out
    sizes = {"rows": out.rows, "columns": out.columns, "a_pitch": a.pitch, "b_pitch": b.pitch}
    numbers = {"first": first, "depth": product.shape.depth, "adds": int(product.addend is not None)}
    return {"a": a, "b": b, "out": out, **numbers, **{name: size // _UNIT for name, size in sizes.items()}}
