"""Where each stored value lives, and in which type."""

from hotloop.backends.cuda.launches import Buffer
from hotloop.backends.cuda.target import Target, padded
from hotloop.compiler.regions import PinnedGraph, Place, Region, Role
from hotloop.ir import DType, Value
from hotloop.ops.memory import name_of
from hotloop.ops.registry import OPS, Kind, kind_of

_TYPES = {DType.REAL: "fp32", DType.BF16: "bf16", DType.INT: "i32", DType.BOOL: "i1"}


def stored_rows(value: Value) -> int:
    return value.rows.size if value.rows.name else padded(value.rows.size)


def has_mirror(value: Value) -> bool:
    """Whether it is a parameter, of which there is a bf16 copy wherever products read bf16."""
    return value.op == "buffer" and name_of(value).startswith("parameter/")


def is_transposed(product: Value, side: int) -> bool:
    """Whether a product reads the memory of its left (0) or right (1) operand transposed."""
    return product.attributes[("transpose_a", "transpose_b")[side]] != (product.inputs[side].op == "column_major")


def span_of(value: Value, place: Place) -> range:
    """The columns that a value has in its base. The last one there takes the padding too."""
    stop = place.start + value.width
    return range(place.start, padded(stop) if stop == place.base.width else stop)


def is_regular(value: Value, place: Place) -> bool:
    """Whether it lies there as it would alone, but for the pitch: its rows start on 16 bytes and are padded."""
    return place.base is value or (
        place.start % 8 == 0 and value.width > 1 and len(span_of(value, place)) == padded(value.width)
    )


def is_data(value: Value) -> bool:
    return value.op == "take" and value.inputs[0].op == "table"


def _is_rounded(value: Value) -> bool:
    return value.op in ("in_bf16", "newton_schulz") or (value.op == "concat" and all(map(_is_rounded, value.inputs)))


def _needed_exactly(graph: PinnedGraph) -> set[Value]:
    """The inputs of `exact` ops and, for one that is pointwise, what its input follows from element by element.

    That stops short of a product's result, whose digits were lost with those of its operands.
    """
    followed: set[Value] = set()
    for value in reversed(graph.values):
        if kind_of(value) in (Kind.POINTWISE, Kind.VIEW) and (OPS[value.op].exact or value in followed):
            followed.update(x for x in value.inputs if kind_of(x) is not Kind.PRODUCT)
    direct = {x for value in graph.values if OPS[value.op].exact for x in value.inputs}
    return {graph.place(x).base for x in followed | direct}


class Layout:
    def __init__(self, graph: PinnedGraph, target: Target) -> None:
        self.graph, self.target = graph, target
        self._buffers: dict[Value | str, Buffer] = {}
        # A graph with no product, such as the optimizer's, has no activations to keep in bf16.
        self._halves = target.precision.halves and any(kind_of(x) is Kind.PRODUCT for x in graph.pinned)
        self._exact = _needed_exactly(graph)

    def buffer(self, value: Value) -> Buffer:
        """The memory of a leaf, of a pinned value, or of a store's target."""
        value = value.attributes.get("target", value)
        if value.op == "table":
            return self._named(Buffer(name_of(value), 0, value.width, _TYPES[value.dtype], "table"))
        if (place := self.graph.place(value)).base is not value:
            return self._buffers.setdefault(value, self.buffer(place.base).view(span_of(value, place)))
        shape = stored_rows(value), padded(value.width)
        if value.op == "buffer":
            return self._named(Buffer(name_of(value), *shape, _TYPES[value.dtype], "buffer"))
        if value.op == "column_major":
            shape = padded(value.width), padded(value.rows.size)
        if value not in self._buffers:
            dtype = "bf16" if _is_rounded(value) or self._is_halved(value) else _TYPES[value.dtype]
            self._buffers[value] = Buffer(value.op, *shape, dtype)
        return self._buffers[value]

    def operand(self, value: Value) -> Buffer:
        """The memory from which a product reads a value: in bf16, a parameter's mirror."""
        master = self.buffer(value)
        if not self.target.precision.halves or not has_mirror(value):
            return master
        return self._named(
            Buffer(master.name.replace("parameter", "mirror", 1), master.rows, master.pitch, "bf16", "buffer")
        )

    def auxiliary(self, value: Value, wanted: Buffer) -> Buffer:
        """Memory that goes with a value and is no part of the graph, such as what attention keeps for its gradient."""
        return self._buffers.setdefault(f"{wanted.name} {value.serial}", wanted)

    def result(self, region: Region, place: int, like: Value) -> Buffer:
        """The memory of one result of an op that has several. Its kernel writes even those that nothing reads."""
        found = (self.buffer(x) for x in region.members if x.attributes["result"] == place)
        unused = Buffer(f"unused {place}", stored_rows(like), padded(like.width), self.buffer(like).dtype)
        return next(found, None) or self.auxiliary(region.members[0], unused)

    def _named(self, buffer: Buffer) -> Buffer:
        return self._buffers.setdefault(f"{buffer.home} {buffer.name}", buffer)

    def _is_halved(self, value: Value) -> bool:
        """Wide activations and the operands of large products. Statistics, targets and a few logits stay in fp32."""
        graph = self.graph
        if not self._halves or value.dtype is not DType.REAL:
            return False
        users = [user for x in graph.neighbours(value) for user in graph.consumers[x]]
        if any(graph.role(x) is Role.PRODUCT for x in users):
            return True
        if value.op == "in_fp32" or value in self._exact:
            return False
        if scaled := graph.scaled_sum(value):  # the library has one type for both
            return self._is_halved(scaled.addend)
        stays_exact = is_data(value) and all(kind_of(x) is not Kind.PRODUCT for x in graph.consumers[value])
        return bool(value.rows.name) and value.width > graph.rules.contracted and not stays_exact
