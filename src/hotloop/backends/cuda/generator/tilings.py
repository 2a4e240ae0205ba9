"""The tilings of a region, the likeliest first. The last of a list needs the least shared memory."""

from dataclasses import dataclass

from hotloop.backends.cuda.layout import stored_rows
from hotloop.backends.cuda.target import Target, padded
from hotloop.compiler.regions import PinnedGraph, Region, Role
from hotloop.ops.registry import Kind, kind_of
from hotloop.sizes import next_power_of_two


@dataclass(frozen=True)
class Tiling:
    """A program takes `rounds` tiles of `rows` by `columns`, one below the other.

    depth: the step along a large product's summed axis.
    stages: how many steps, or else rounds, have their loads in flight at once.
    flipped: the large product is computed transposed, which leaves it in registers as a following product needs it.
    """

    rows: int
    columns: int
    warps: int
    rounds: int = 1
    stages: int = 1
    depth: int = 0
    flipped: bool = False

    def __str__(self) -> str:
        tile = f"{self.rows}x{self.columns}" + (f"x{self.depth}" if self.depth else "") + "'" * self.flipped
        return f"{tile}, {self.warps} warps, {self.rounds} rounds, {self.stages} stages"


@dataclass(frozen=True)
class Outline:
    """What the choice of a tiling depends on."""

    rows: int
    width: int  # the region's one wide width, or else its widest
    is_wide: bool
    whole_rows: bool
    sums_rows: bool
    has_dots: bool  # narrow products on tensor cores
    has_product: bool
    transposes: bool  # stores a value by columns, which takes several rows to a tile


def outline(graph: PinnedGraph, region: Region) -> Outline:
    roles = [graph.role(x) for x in region.members]
    width = max(width for x in region.members for width in graph.widths(x))
    narrow = [x for x in region.members if kind_of(x) is Kind.PRODUCT and graph.role(x) is not Role.PRODUCT]
    first = region.members[0]
    return Outline(
        rows=stored_rows(first if first.rows == region.rows else first.inputs[0]),
        width=width,
        is_wide=width > graph.rules.narrow,
        whole_rows=Role.WHOLE_ROW in roles,
        sums_rows=any(graph.role(x) is Role.ACROSS_ROWS and kind_of(x) is not Kind.SCATTER for x in region.members),
        has_dots=any(graph.weight_tile(x) for x in narrow),
        has_product=Role.PRODUCT in roles,
        transposes=any(x.op == "column_major" for x in region.members),
    )


def covering(width: int) -> int:
    """The tile that holds whole rows of this width. Tensor cores need 16."""
    return 1 if width == 1 else max(16, next_power_of_two(padded(width)))


def tilings(shape: Outline, target: Target, resident: int) -> list[Tiling]:
    if shape.has_product:
        found = _for_product(shape, target)
    elif shape.whole_rows:
        found = _for_whole_rows(shape, target, resident)
    else:
        found = _for_strips(shape, target)
    return list(dict.fromkeys(found))


def _rows(shape: Outline, wanted: int) -> int:
    least = 16 if shape.has_dots or shape.has_product else 8 if shape.transposes else 1
    return max(least, min(wanted, next_power_of_two(shape.rows)))


def _columns(shape: Outline, wanted: int) -> int:
    """At most `wanted`, and less where that leaves over an eighth of the last tile's row empty."""
    if not shape.is_wide:
        return covering(shape.width)
    width = padded(shape.width)
    columns = min(wanted, covering(width))
    while columns > 64 and -width % columns > width // 8:
        columns //= 2
    return columns


def _in_rounds(
    shape: Outline, target: Target, rows: int, columns: int, warps: int, programs: int, stages: int
) -> Tiling:
    """With about `programs` programs a multiprocessor, each of which adds its sums to memory once."""
    strips = 1 if shape.whole_rows else -(-padded(shape.width) // columns)
    rounds = -(-shape.rows // rows // max(1, programs * target.card.multiprocessors // strips))
    return Tiling(rows, columns, warps, rounds, stages if rounds > 1 else 1)


def _for_product(shape: Outline, target: Target) -> list[Tiling]:
    depth = 64 if target.precision == "bf16" else 32
    if shape.whole_rows:
        tiles = [(64, 0, 8, 4), (32, 0, 4, 3), (32, 0, 4, 2)]
    elif -(-shape.rows // 64) * -(-shape.width // 128) < target.card.multiprocessors // 2:
        tiles = [(64, 64, 4, 4), (32, 64, 4, 3)]
    elif -(-shape.rows // 128) * -(-shape.width // 128) < target.card.multiprocessors:
        tiles = [(64, 128, 4, 3), (64, 64, 4, 4)]
    else:
        tiles = [(128, 128, 4, 3), (128, 128, 8, 3), (128, 256, 8, 4), (64, 128, 4, 3)]
    return [
        Tiling(
            _rows(shape, rows),
            _columns(shape, columns) if columns else covering(shape.width),
            warps,
            1,
            stages,
            depth,
            flipped=shape.has_dots and warps == 8,
        )
        for rows, columns, warps, stages in tiles
    ]


def _for_whole_rows(shape: Outline, target: Target, resident: int) -> list[Tiling]:
    columns = covering(shape.width)
    if columns > resident:
        return [Tiling(_rows(shape, 1), min(piece, resident), warps) for piece, warps in ((8192, 16), (4096, 8))]
    found = []
    if shape.has_dots:
        options = [(16, 8, 1, 1), (16, 4, 2, 1), (32, 8, 1, 1), (16, 8, 1, 2), (32, 4, 2, 1), (64, 8, 1, 1)]
        for rows, warps, programs, stages in options:
            if rows == 16 or rows * columns <= 2048 * warps:
                found.append(_in_rounds(shape, target, _rows(shape, rows), columns, warps, programs, stages))
        return found
    # (elements a thread, warps, programs a multiprocessor, stages)
    if shape.sums_rows:
        first = (32, 8, 1, 4) if shape.transposes else (32, 4, 2, 3) if columns >= 1024 else (32, 8, 1, 3)
        options = [first, (16, 8, 2, 1)]
    else:
        options = [(32, 4, 0, 1), (16, 4, 0, 1)] if columns > 256 else [(16, 4, 0, 1)]
    for each, least_warps, programs, stages in options:
        warps = min(16, max(least_warps, _rows(shape, 1) * columns // (32 * each)))
        rows = _rows(shape, max(1, 32 * each * warps // columns))
        if programs:
            found.append(
                _in_rounds(shape, target, rows, columns, warps, max(1, programs * least_warps // warps), stages)
            )
        else:
            found.append(Tiling(rows, columns, warps))
    return found


def _for_strips(shape: Outline, target: Target) -> list[Tiling]:
    # (rows, columns, warps, programs a multiprocessor or 0 for a program a tile, stages)
    if shape.has_dots and (target.precision == "fp32-strict" or not shape.is_wide):
        options = [(32, 64, 4, 2 if shape.sums_rows else 0, 1), (16, 64, 4, 2, 1), (64, 64, 4, 1, 1)]
    elif shape.has_dots and shape.sums_rows:
        options = [(32, 64, 4, 4, 3), (32, 64, 4, 4, 1)]
    elif shape.has_dots:
        options = [(64, 64, 4, 0, 1), (64, 128, 4, 0, 1)]
    elif shape.transposes:
        options = [(64, 64, 4, 4 if shape.sums_rows else 0, 1)]
    elif shape.sums_rows:
        options = [(16, 128, 4, 4, 3), (32, 64, 4, 4, 3)]
    else:
        options = [(4, 256, 4, 0, 1)]
    found = []
    for wanted_rows, wanted_columns, warps, programs, stages in options:
        columns = _columns(shape, wanted_columns)
        rows = _rows(shape, wanted_rows if shape.has_dots else min(256, wanted_rows * wanted_columns // columns))
        if programs:
            found.append(_in_rounds(shape, target, rows, columns, warps, programs, stages))
        else:
            found.append(Tiling(rows, columns, warps))
    return found
