"""Large products as cuBLASLt calls, with as much of what follows them as its epilogues can take."""

import math
from dataclasses import dataclass
from functools import partial

from hotloop.backends.cuda.launches import ALGORITHMS, Launch, ProductLaunch, ProductShape
from hotloop.backends.cuda.layout import Layout, has_mirror, is_regular, is_transposed, stored_rows
from hotloop.backends.cuda.lowering.options import Stage
from hotloop.backends.cuda.target import padded
from hotloop.compiler.memory_plan import ALIGNMENT
from hotloop.compiler.regions import Region
from hotloop.ir import ONE, Value


@dataclass
class Epilogue:
    """A product and the members after it that one call computes. The last member is what the call writes."""

    members: list[Value]
    bias: Value | None = None
    addend: Value | None = None
    relu: bool = False
    scales: tuple[float, float] = (1.0, 1.0)  # of the product and of the addend


def longest_epilogue(layout: Layout, region: Region, may_add: bool = True) -> Epilogue:
    """Follows the product through a bias, an added matrix and a ReLU, for as long as nothing else reads a step."""
    graph = layout.graph
    found, last = Epilogue([region.members[0]]), region.members[-1]
    if may_add and (scaled := graph.scaled_sum(last)):
        is_plain = _lie_alike(layout, scaled.addend, last) and is_regular(last, graph.place(last))
        return Epilogue([scaled.product, last], addend=scaled.addend, scales=scaled.scales) if is_plain else found
    while not found.relu and len(graph.readers[found.members[-1]]) == 1:
        last = found.members[-1]
        (reader,) = graph.readers[last]
        if reader not in region.members or graph.consumers[last] != [reader] or not reader.shaped_like(last):
            break
        if not is_regular(reader, graph.place(reader)):
            break
        others = [x for x in reader.inputs if x is not last]
        if reader.op == "relu":
            found.relu = True
        elif reader.op == "add_to" and len(found.members) == 1:
            found.addend = None if reader.attributes["alone"] else reader
        elif reader.op != "add" or len(others) != 1 or others[0] not in region.inputs:
            break
        elif has_mirror(others[0]) and (others[0].rows, others[0].width) == (ONE, last.width) and found.bias is None:
            found.bias = others[0]
        elif may_add and others[0].inputs and others[0].shaped_like(last) and found.addend is None:
            found.addend = others[0]
        else:
            break
        found.members.append(reader)
    if found.addend is not None and not _lie_alike(layout, found.addend, found.members[-1]):
        return Epilogue(found.members[:1])
    return found


def _lie_alike(layout: Layout, addend: Value, result: Value) -> bool:
    """The library has one description for both."""
    a, b = layout.buffer(addend), layout.buffer(result)
    return is_regular(addend, layout.graph.place(addend)) and (a.dtype, a.pitch) == (b.dtype, b.pitch)


def library_stage(layout: Layout, epilogue: Epilogue) -> Stage:
    return {f"algorithm {number}": partial(_launches, layout, epilogue, number) for number in range(ALGORITHMS)}


def _launches(layout: Layout, epilogue: Epilogue, algorithm: int) -> list[Launch]:
    product, target = epilogue.members[0], layout.target
    a, b = map(layout.operand, product.inputs)
    out = layout.buffer(epilogue.members[-1])
    left = product.inputs[0]
    depth = stored_rows(left) if product.attributes["transpose_a"] else padded(left.width)
    # cuBLASLt reads the bias in the type of its output.
    in_output_type = layout.operand if out.dtype == "bf16" else layout.buffer
    bias = None if epilogue.bias is None else in_output_type(epilogue.bias)
    addend = None if epilogue.addend is None else layout.buffer(epilogue.addend)
    shape = ProductShape(
        out=(out.rows, out.columns),
        depth=depth,
        pitches=(a.pitch, b.pitch, out.pitch),
        transpose_a=is_transposed(product, 0),
        transpose_b=is_transposed(product, 1),
        precision=target.precision,
        out_type=out.dtype,
        bias=bias is not None,
        relu=epilogue.relu,
        deterministic=target.deterministic,
        scales=epilogue.scales,
        alignment=math.gcd(ALIGNMENT, *(x.offset for x in (a, b, out, addend) if x)),
    )
    summary = f"{' '.join(x.op for x in epilogue.members)} {out.rows}x{out.columns}x{depth} (algorithm {algorithm})"
    return [ProductLaunch(shape, algorithm, a, b, out, bias, addend, summary)]
