"""The tilings of a region, the likeliest first. The last of a list needs the least shared memory.

The first that fits the card is the default, and tuning times the first two. The lists were chosen by timing on Hopper,
and each entry says what it trades. Three limits shape them all: tensor cores need sides of 16, a thread has 255
registers, and the card is idle unless every multiprocessor has a program.
"""

from dataclasses import dataclass, replace

from hotloop.backends.cuda.layout import stored_rows
from hotloop.backends.cuda.target import Target, padded
from hotloop.compiler.regions import PinnedGraph, Region, Role
from hotloop.ops.registry import Kind, kind_of
from hotloop.sizes import ceil_div, next_power_of_two, round_up

WARP = 32  # threads
_MOST_WARPS = 16  # more would leave each thread under 128 registers


@dataclass(frozen=True)
class Tiling:
    """A program takes `rounds` tiles of `rows` by `columns`, one below the other.

    depth: the step along a large product's summed axis.
    stages: how many steps, or else rounds, have their loads in flight at once.
    flipped: the large product is computed transposed, which leaves it in registers as a following product needs it.
    copied: the copy engine moves the product's operands and the wide matrices, which frees threads and registers.
    relayed: `kernels/relay.py` computes the product, and the tile is the half of its own that an epilogue gets.
    """

    rows: int
    columns: int
    warps: int
    rounds: int = 1
    stages: int = 1
    depth: int = 0
    flipped: bool = False
    copied: bool = False
    relayed: bool = False

    def __str__(self) -> str:
        if self.relayed:
            return "relay"
        depth = f"x{self.depth}" if self.depth else ""
        prime = "'" if self.flipped else ""
        work = f"{self.warps} warps, {self.rounds} rounds, {self.stages} stages" + ", TMA" * self.copied
        return f"{self.rows}x{self.columns}{depth}{prime}, {work}"


RELAY = Tiling(128, 64, 4, copied=True, relayed=True)


@dataclass(frozen=True)
class _Wish:
    """A tiling before it is fitted to a region's rows and width.

    programs: for each multiprocessor, where a program takes many tiles, so that it loads its weights and adds its sums
        to memory only once. With None there is a program for each tile.
    """

    rows: int
    columns: int
    warps: int = 4
    stages: int = 1
    programs: int | None = None


@dataclass(frozen=True)
class Outline:
    """What the choice of a tiling depends on."""

    rows: int
    width: int  # the region's one wide width, or else its widest
    is_wide: bool
    whole_rows: bool
    sums_rows: bool
    has_dots: bool  # narrow products on tensor cores
    products: int  # large ones
    transposes: bool  # stores a value by columns, which takes several rows to a tile
    vector_depth: int = 0  # the summed axis of its vector products, if it has any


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
        products=roles.count(Role.PRODUCT),
        transposes=any(x.op == "column_major" for x in region.members),
        vector_depth=first.inputs[0].width if graph.is_vector_product(first) else 0,
    )


def covering(width: int) -> int:
    """The tile that holds whole rows of this width. Tensor cores need 16."""
    return 1 if width == 1 else max(16, next_power_of_two(padded(width)))


def tilings(shape: Outline, target: Target, resident: int) -> list[Tiling]:
    if shape.vector_depth:
        found = _for_vector_products(shape, target)
    elif shape.products:
        found = _for_product(shape, target)
    elif shape.whole_rows:
        found = _for_whole_rows(shape, target, resident)
    else:
        found = _for_strips(shape, target)
    return list(dict.fromkeys(found))


def _rows(shape: Outline, wanted: int) -> int:
    least = 1
    if shape.has_dots or shape.products:
        least = 16
    elif shape.transposes:
        least = 8  # a column of eight fp32 numbers fills a 32-byte sector of memory
    return max(least, min(wanted, next_power_of_two(shape.rows)))


def _columns(shape: Outline, wanted: int) -> int:
    """At most `wanted`, and less where the last tile would reach over an eighth of the width past its end."""
    if not shape.is_wide:
        return covering(shape.width)
    width = padded(shape.width)
    columns = min(wanted, covering(width))
    while columns > 64 and round_up(width, columns) - width > width // 8:
        columns //= 2
    return columns


def _in_rounds(shape: Outline, target: Target, wish: _Wish) -> Tiling:
    """Shares the tiles among the programs. Stages overlap one round's loads with the last, so they need several."""
    rows = _rows(shape, wish.rows)
    if wish.programs is None:
        return Tiling(rows, wish.columns, wish.warps)
    strips = 1 if shape.whole_rows else ceil_div(padded(shape.width), wish.columns)
    programs_per_strip = max(1, wish.programs * target.card.multiprocessors // (strips * target.members))
    rounds = ceil_div(ceil_div(shape.rows, rows), programs_per_strip)
    return Tiling(rows, wish.columns, wish.warps, rounds, wish.stages if rounds > 1 else 1)


def _for_vector_products(shape: Outline, target: Target) -> list[Tiling]:
    """A program takes the whole weights of a few columns, in one round of loads, since each round is a long wait."""
    depth = covering(shape.vector_depth)
    warps = min(_MOST_WARPS, max(4, depth // (8 * WARP)))
    columns = min(32, 64 * WARP * warps // depth)
    while columns > 4 and shape.rows * shape.width < columns * target.multiprocessors * 3 // 4:
        columns //= 2
    return [Tiling(1, x, warps, depth=depth) for x in (columns, columns // 2)]


def _for_product(shape: Outline, target: Target) -> list[Tiling]:
    """Larger tiles read each operand fewer times, so they are as large as still gives the whole card work."""
    multiprocessors = target.multiprocessors
    whole_row = covering(shape.width)
    if shape.whole_rows:  # 64 rows are the fewest for Hopper's largest instruction, and the others fit smaller cards
        wishes = [_Wish(64, whole_row, 8, stages=4), _Wish(32, whole_row, stages=3), _Wish(32, whole_row, stages=2)]
    elif ceil_div(shape.rows, 64) * ceil_div(shape.width, 128) < multiprocessors // 2:
        wishes = [_Wish(64, 64, stages=4), _Wish(32, 64, stages=3)]
    elif ceil_div(shape.rows, 128) * ceil_div(shape.width, 128) < multiprocessors:
        wishes = [_Wish(64, 128, stages=3), _Wish(64, 64, stages=4)]
    else:
        wishes = [
            _Wish(128, 128, 4, stages=3),  # two fit a multiprocessor, so one's epilogue overlaps the other's loop
            _Wish(128, 64, 4, stages=3),  # half the sums for each thread, which leaves registers to a long epilogue
            _Wish(128, 128, 8, stages=3),  # as does this
            _Wish(128, 256, 8, stages=4),
            _Wish(64, 128, 4, stages=3),
        ]
    depth = 64 if target.precision.halves else 32  # 128 bytes, the longest row that shared memory swizzles
    found = []
    for wish in wishes:
        columns = whole_row if shape.whole_rows else _columns(shape, wish.columns)
        tiling = Tiling(_rows(shape, wish.rows), columns, wish.warps, stages=wish.stages, depth=depth)
        found.append(replace(tiling, flipped=shape.has_dots and wish.warps == 8))
    return [replace(x, copied=target.card.copies_tiles) for x in found]


def _for_whole_rows(shape: Outline, target: Target, resident: int) -> list[Tiling]:
    columns = covering(shape.width)
    if columns > resident:  # in pieces, of which each thread holds 16 elements
        return [Tiling(_rows(shape, 1), min(16 * WARP * warps, resident), warps) for warps in (_MOST_WARPS, 8)]
    if shape.has_dots:  # the weights fill much of shared memory, so there are few programs, and they stay
        wishes = [
            _Wish(16, columns, 8, programs=1),
            _Wish(16, columns, 4, programs=2),
            _Wish(32, columns, 8, programs=1),
            _Wish(16, columns, 8, programs=1, stages=2),
            _Wish(32, columns, 4, programs=2),
            _Wish(64, columns, 8, programs=1),
        ]
        # Past 64 elements a thread, registers spill. With 16 rows there is no smaller tile to take.
        wishes = [x for x in wishes if x.rows == 16 or x.rows * columns <= 64 * WARP * x.warps]
    elif shape.sums_rows:  # every program ends in an atomic add for each column, so few take many rows, loading ahead
        if shape.transposes:
            first = _holding(shape, 32, warps=8, programs=1, stages=4)
        elif columns >= 1024:
            first = _holding(shape, 32, warps=4, programs=2, stages=3)
        else:
            first = _holding(shape, 32, warps=8, programs=1, stages=3)
        wishes = [first, _holding(shape, 16, warps=8, programs=2)]
        if first.warps == _MOST_WARPS and first.rows == 1:  # with half as many, fewer must meet for a row's sums
            wishes.insert(1, replace(first, warps=_MOST_WARPS // 2))
    elif columns > 256:  # with more of a long row in each thread, fewer warps must meet for its sums
        wishes = [_holding(shape, 32, warps=4), _holding(shape, 16, warps=4)]
    else:
        wishes = [_holding(shape, 16, warps=4)]
    return [_in_rounds(shape, target, wish) for wish in wishes]


def _holding(shape: Outline, elements: int, warps: int, programs: int | None = None, stages: int = 1) -> _Wish:
    """Whole rows with so many elements in each thread. Rows that need more warps for that get fewer programs."""
    columns = covering(shape.width)
    needed = min(_MOST_WARPS, max(warps, _rows(shape, 1) * columns // (WARP * elements)))
    rows = max(1, WARP * elements * needed // columns)
    return _Wish(rows, columns, needed, stages, programs and max(1, programs * warps // needed))


def _for_strips(shape: Outline, target: Target) -> list[Tiling]:
    """For work that needs no whole row. It is bound by memory, so tiles are small and many are in flight."""
    if shape.has_dots and (not target.precision.uses_tensor_cores or not shape.is_wide):
        # IEEE products are unrolled, and a chain of narrow layers keeps several tiles: both are short of registers.
        first = _Wish(32, 64, programs=2 if shape.sums_rows else None)
        wishes = [first, _Wish(16, 64, programs=2), _Wish(64, 64, programs=1)]
    elif shape.has_dots and shape.sums_rows:  # a weight's gradient stays in registers from round to round
        wishes = [_Wish(32, 64, programs=4, stages=3), _Wish(32, 64, programs=4)]
    elif shape.has_dots:  # 64 rows for Hopper's largest instruction
        wishes = [_Wish(64, 64), _Wish(64, 128)]
    elif shape.transposes:  # square, so that reads along rows and writes along columns both take whole cache lines
        wishes = [_Wish(64, 64, programs=4 if shape.sums_rows else None)]
    elif shape.sums_rows:  # narrow strips, so that few programs add to each column's sum
        wishes = [_Wish(16, 128, programs=4, stages=3), _Wish(32, 64, programs=4, stages=3)]
    else:  # eight elements a thread, which in bf16 is one load of 16 bytes
        wishes = [_Wish(4, 256)]
    found = []
    for wish in wishes:
        columns = _columns(shape, wish.columns)
        # A narrower tile keeps its elements by taking more rows, unless a product's instruction set them.
        rows = wish.rows if shape.has_dots else min(256, wish.rows * wish.columns // columns)
        found.append(_in_rounds(shape, target, replace(wish, rows=rows, columns=columns)))
    return found
