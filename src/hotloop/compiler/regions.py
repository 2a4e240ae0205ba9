"""Regions: groups of values that are computed together, and the questions that fusion and backends ask about them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate

from hotloop.ir import DType, Rows, Value, consumers, ordered
from hotloop.ops.registry import OPS, Kind, kind_of
from hotloop.sizes import next_power_of_two

_MOST_WEIGHTS_READ_AGAIN = 1 << 22  # from the cache, they take about as long as a launch


@dataclass(frozen=True)
class FusionRules:
    """What a backend's kernels can hold at once.

    narrow: a product with a side of at most this is done on a block of rows in passing, not as a product of its own.
    contracted: the same, for the result of a product that sums over a wide row.
    resident: rows up to this wide stay on chip between two reductions. Wider ones are read again.
    weights: the most elements of one narrow product's weights that fit beside whole rows.
    recompute: whether a pointwise chain is cheaper to compute again than to store.
    few: a large product of at most so many rows may be a vector product. See `PinnedGraph.is_vector_product`.
    paired_from: two large products with so many elements in all may be a pair, or with 0 none. See `are_a_pair`.
    """

    narrow: int
    contracted: int
    resident: int
    weights: int
    recompute: bool
    enabled: bool = True
    few: int = 0
    paired_from: int = 0


class Role(Enum):
    """What computing a value asks of a kernel that works on a block of rows."""

    LOCAL = auto()  # any part of a row is enough
    WHOLE_ROW = auto()  # sums or searches along a wide row
    ACROSS_ROWS = auto()  # sums over the rows, so it is complete only when the kernel has ended
    PRODUCT = auto()  # a large product: the start of a region
    OPAQUE = auto()  # has a kernel of its own, which it shares only with the op's other results and their sums
    VIEW = auto()  # needs no kernel, and is there once those that write its inputs have ended


@dataclass(frozen=True)
class Place:
    """Where a stored value lies: in the memory of `base`, from the column `start`."""

    base: Value
    start: int = 0


@dataclass(frozen=True)
class ScaledSum:
    """`scales[0] * product + scales[1] * addend`, which a library computes in one call."""

    product: Value
    addend: Value
    scales: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Region:
    """
    members: the pinned values that are computed here and nowhere else.
    values: the members and the floating values between them, in order.
    inputs: the leaves and other regions' members that it reads.
    outputs: the members that other regions read.
    """

    members: tuple[Value, ...]
    values: tuple[Value, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def rows(self) -> Rows:
        return rows_walked(self.members[0])

    @property
    def stores(self) -> list[Value]:
        return [value for value in self.members if kind_of(value) is Kind.STORE]

    def summary(self) -> str:
        """Its ops in order, each named once."""
        return " ".join(dict.fromkeys(x.op for x in self.values if not x.is_scalar or x in self.members))


def sums_rows(value: Value) -> bool:
    kind = kind_of(value)
    return kind in (Kind.COLUMN_SUM, Kind.SCATTER) or (kind is Kind.PRODUCT and value.attributes["transpose_a"])


def rows_walked(value: Value) -> Rows:
    """The rows that a kernel goes through to compute a value."""
    return value.inputs[0].rows if sums_rows(value) else value.rows


def places_by(value: Value) -> list[tuple[Value, Place]]:
    """What a view says: a slice lies in its input, and the inputs of a `concat` lie in that."""
    if value.op == "columns":
        return [(value, Place(value.inputs[0], value.attributes["start"]))]
    starts = accumulate((x.width for x in value.inputs), initial=0)
    return [(x, Place(value, next(starts))) for x in value.inputs] if value.op == "concat" else []


class PinnedGraph:
    """A graph with each value either pinned or floating.

    A pinned value is computed by one region, which stores it if another reads it. A floating value is never stored:
    each region that needs it computes it. With `recompute`, a pointwise chain floats while it hangs from at most one
    pinned matrix, so the backward pass rebuilds an activation's insides or a dropout mask from what is stored anyway.
    """

    def __init__(self, roots: Sequence[Value], rules: FusionRules) -> None:
        self.rules = rules
        self.values = ordered(roots)
        self.consumers = consumers(self.values)
        self.pinned: dict[Value, None] = {}
        hangs_from: dict[Value, set[Value]] = {}
        for value in self.values:
            anchors = set().union(*(hangs_from[x] for x in value.inputs if x.shaped_like(value)))
            if self._must_pin(value, len(anchors)):
                self.pinned[value] = None
                anchors = {value}
            elif OPS[value.op].costly and not anchors:
                anchors = {value}  # counts as a matrix, so that its sum with another is stored
            hangs_from[value] = anchors
        self._float_into_vector_products()
        self._places = {x: place for view in self.values for x, place in places_by(view)}
        self._residents: dict[Value, list[Value]] = {}
        for value, place in self._places.items():
            self._residents.setdefault(place.base, [place.base]).append(value)
        self._alone = {value: self._close([value]) for value in self.pinned}
        self.readers: dict[Value, list[Value]] = {value: [] for value in self.values}
        for value, (_, inputs) in self._alone.items():
            for source in inputs:
                self.readers[source].append(value)

    def _must_pin(self, value: Value, anchors: int) -> bool:
        if kind_of(value) is not Kind.POINTWISE:
            return kind_of(value) is not Kind.LEAF
        if value.op == "in_fp32":
            return True
        users = self.consumers[value]
        others = (x for x in users if not self._is_vector_of(x, value))
        if not self.rules.enabled or any(kind_of(x) is Kind.PRODUCT or value in self.read_whole(x) for x in others):
            return True
        if not self.rules.recompute:
            return len(users) > 1 and not value.is_scalar
        # A product plus its bias is what gets stored, not the bare product, because libraries add the bias for free.
        biased = value.op == "add" and any(kind_of(x) is Kind.PRODUCT and x.shaped_like(value) for x in value.inputs)
        return value.dtype is not DType.BOOL and (anchors > 1 or biased)

    def _float_into_vector_products(self) -> None:
        """Such a kernel has its operand's whole rows, so it takes the sums, as of a norm, that only that needs."""
        passing: set[Value] = set()
        for value in reversed(self.values):
            users = self.consumers[value]
            if not users or not all(x in passing or self._is_vector_of(x, value) for x in users):
                continue
            if kind_of(value) is Kind.ROW_REDUCTION and value.rows.name and value.inputs[0].width <= self._deepest:
                del self.pinned[value]
            if value not in self.pinned:
                passing.add(value)

    @property
    def _deepest(self) -> int:
        return self.rules.resident // 2  # a tile of a vector product's weights has a few such rows

    def is_vector_product(self, value: Value) -> bool:
        """Whether a large product has so few rows that its time is that of reading the weights and of the launch.

        Each row is then multiplied by itself. It need not be in memory, since every kernel can afford to compute it.
        """
        if kind_of(value) is not Kind.PRODUCT or not value.rows.name or value.rows.size > self.rules.few:
            return False
        depth = value.inputs[0].width
        is_large = self.rules.enabled and self.role(value) is Role.PRODUCT and value.width > self.rules.narrow
        is_small = depth <= self._deepest and (value.rows.size - 1) * depth * value.width <= _MOST_WEIGHTS_READ_AGAIN
        return is_large and is_small and value.attributes["transpose_b"]

    def large_products(self, values: Iterable[Value]) -> list[Value]:
        return [x for x in values if self.role(x) is Role.PRODUCT]

    def are_a_pair(self, first: Value, second: Value) -> bool:
        """Whether two large products have the same rows, and meet element by element, as those of a gated layer do."""

        def readers(product: Value) -> set[Value]:
            """Also through a bias."""
            direct = [x for x in self.readers[product] if kind_of(x) is Kind.POINTWISE]
            return {*direct, *(y for x in direct if x.op == "add" for y in self.readers[x])}

        return (
            len(self.large_products((first, second))) == 2
            and 0 < self.rules.paired_from <= 2 * first.rows.size * first.width
            and bool(first.rows.name)
            and (first.inputs[0], first.width, first.attributes) == (second.inputs[0], second.width, second.attributes)
            and any(kind_of(x) is Kind.POINTWISE for x in readers(first) & readers(second))
        )

    def _is_vector_of(self, user: Value, value: Value) -> bool:
        return self.is_vector_product(user) and value is not user.inputs[1]

    def _close(self, members: Iterable[Value]) -> tuple[list[Value], list[Value]]:
        values = ordered(members, stop=lambda x: x in self.pinned or not x.inputs)
        inside = set(values)
        return values, list(dict.fromkeys(x for value in values for x in value.inputs if x not in inside))

    def reads(self, value: Value) -> list[Value]:
        """The leaves and pinned values from which a pinned value is computed."""
        return self._alone[value][1]

    def place(self, value: Value) -> Place:
        """It holds once `copies.with_copies` has left each value one place."""
        return self._places.get(value) or Place(value)

    def neighbours(self, value: Value) -> list[Value]:
        """All that lie in one matrix's memory with a value, itself included."""
        return self._residents.get(self.place(value).base, [value])

    def region(self, members: Iterable[Value]) -> Region:
        inside = dict.fromkeys(members)
        values, inputs = self._close(inside)
        outputs = [x for x in inside if any(reader not in inside for reader in self.readers[x])]
        return Region(tuple(inside), tuple(values), tuple(inputs), tuple(outputs))

    def role(self, value: Value) -> Role:
        kind, rules = kind_of(value), self.rules
        if kind is Kind.OPAQUE:
            return Role.OPAQUE
        if kind is Kind.VIEW:
            return Role.VIEW
        if kind is Kind.PRODUCT:
            a, b = value.inputs
            if not a.rows.name or not rules.enabled:
                return Role.PRODUCT
            if sums_rows(value):
                return Role.ACROSS_ROWS if min(a.width, b.width) <= rules.narrow else Role.PRODUCT
            if a.width <= rules.narrow:
                return Role.LOCAL
            fits = value.width <= rules.contracted and self.weight_tile(value) <= rules.weights
            return Role.WHOLE_ROW if value.width == 1 or (fits and a.width <= rules.resident) else Role.PRODUCT
        if kind is Kind.ROW_REDUCTION and value.inputs[0].width > rules.narrow:
            return Role.WHOLE_ROW
        return Role.ACROSS_ROWS if sums_rows(value) else Role.LOCAL

    @staticmethod
    def weight_tile(product: Value) -> int:
        """The elements of a narrow product's weights on tensor cores. A side of 1 needs none, and counts 0."""
        sides = product.shape if sums_rows(product) else product.inputs[1].shape
        return 0 if 1 in sides else max(16, next_power_of_two(sides[0])) * max(16, next_power_of_two(sides[1]))

    def read_whole(self, value: Value) -> tuple[Value, ...]:
        """The inputs that `value` needs complete and in memory, not just the rows in hand."""
        if kind_of(value) in (Kind.OPAQUE, Kind.VIEW):
            return value.inputs
        if kind_of(value) is Kind.LOOKUP:
            return value.inputs[:1]
        if kind_of(value) is not Kind.PRODUCT:
            return ()
        if self.is_vector_product(value):
            return tuple(self._close([value])[1])
        if self.role(value) is Role.PRODUCT:
            return value.inputs
        return () if sums_rows(value) else value.inputs[1:]

    def widths(self, member: Value) -> set[int]:
        """The widths of the rows that a kernel has in hand while it computes a pinned value."""
        if self.is_vector_product(member):  # its operand is apart from the tile
            return {member.width}
        values, inputs = self._alone[member]
        whole = self.read_whole(member)
        return {x.width for x in values} | {x.width for x in inputs if x not in whole}

    def scaled_sum(self, value: Value) -> ScaledSum | None:
        """A value in that form, if it is all that reads a product of parameters, and adds an earlier matrix to it."""
        if value.op != "add" or value.rows.name:
            return None
        (addend, its_scale), (product, scale) = sorted(map(self._scaled, value.inputs), key=lambda x: x[0].serial)
        is_its_only_reader = kind_of(product) is Kind.PRODUCT and self.readers[product] == [value]
        is_stored = addend in self.pinned and addend is not product and addend.shaped_like(value)
        is_large = is_its_only_reader and self.role(product) is Role.PRODUCT and product.shaped_like(value)
        return ScaledSum(product, addend, (scale, its_scale)) if is_large and is_stored else None

    def _scaled(self, term: Value) -> tuple[Value, float]:
        if term.op == "multiply" and term not in self.pinned:
            for factor, matrix in (term.inputs, term.inputs[::-1]):
                if factor.op == "constant":
                    return matrix, factor.attributes["number"]
        return term, 1.0

    def only_store_of(self, value: Value) -> Value | None:
        """The `add_to` that takes `value`, if nothing else reads it."""
        users = self.consumers[value]
        return users[0] if len(users) == 1 and users[0].op == "add_to" else None
