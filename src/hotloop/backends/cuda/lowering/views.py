"""Which kernels can read or write a matrix that lies inside a wider one. The others get a copy."""

from hotloop.backends.cuda.layout import is_data, is_regular
from hotloop.compiler.regions import PinnedGraph, Place, Role, sums_rows
from hotloop.ir import Value
from hotloop.ops.registry import Kind, kind_of

# The written kernels that take a pitch for each of their matrices.
_WITH_PITCHES = ("attention", "attention_gradient", "cached_attention")


def reaches(graph: PinnedGraph, user: Value, value: Value, place: Place) -> bool:
    """See `compiler.copies.Reaches`."""
    if user is not value and value.op != "columns" and value.width <= graph.rules.contracted:
        return False  # alone it is in fp32, which its readers may need, and a wide matrix may be in bf16
    if graph.role(user) is Role.OPAQUE:
        return user.op in _WITH_PITCHES and value.width > 1
    if graph.role(user) is Role.PRODUCT:
        # The library needs regular rows. It would also have a matrix of data stored in bf16, its other columns too.
        return bool(value.rows.name) and is_regular(value, place) and not is_data(place.base)
    if user is value:
        return not sums_rows(value)
    return value not in graph.read_whole(user) or (kind_of(user) is Kind.LOOKUP and user.op != "search")
