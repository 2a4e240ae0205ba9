"""Large products as cuBLASLt calls, with as much of what follows them as its epilogues can take."""

from dataclasses import dataclass
from functools import partial

from hotloop.backends.cuda.launches import Buffer, Launch, ProductLaunch, ProductShape, kernel_file, kernel_launch
from hotloop.backends.cuda.layout import Layout
from hotloop.backends.cuda.options import Stage
from hotloop.backends.cuda.target import padded
from hotloop.compiler.regions import Region
from hotloop.ir import ONE, Value

ALGORITHMS = 8  # cuBLASLt's first suggestion is often not its fastest


@dataclass
class Epilogue:
    """A product and the members after it that one call computes. The last member is what the call writes."""

    members: list[Value]
    bias: Value | None = None
    addend: Value | None = None
    relu: bool = False


def longest_epilogue(layout: Layout, region: Region) -> Epilogue:
    """Follows the product through a bias, an added matrix and a ReLU, for as long as nothing else reads a step."""
    graph = layout.graph
    found = Epilogue([region.members[0]])
    while not found.relu and len(readers := graph.readers[last := found.members[-1]]) == 1:
        reader = readers[0]
        if reader not in region.members or graph.consumers[last] != [reader] or not reader.shaped_like(last):
            break
        others = [x for x in reader.inputs if x is not last]
        if reader.op == "relu":
            found.relu = True
        elif reader.op == "add_to" and len(found.members) == 1:
            found.addend = None if reader.attributes["alone"] else reader
        elif reader.op != "add" or len(others) != 1 or others[0] not in region.inputs:
            break
        elif others[0].op == "buffer" and (others[0].rows, others[0].width) == (ONE, last.width) and found.bias is None:
            found.bias = others[0]
        elif others[0].inputs and others[0].shaped_like(last) and found.addend is None:
            found.addend = others[0]
        else:
            break
        found.members.append(reader)
    if found.addend is not None and layout.buffer(found.addend).dtype != layout.buffer(found.members[-1]).dtype:
        return Epilogue(found.members[:1])
    return found


def library_stage(layout: Layout, epilogue: Epilogue) -> Stage:
    """Each suggested algorithm, and in TF32 each again after copying operands so that the summed axis is contiguous."""
    product, target = epilogue.members[0], layout.target
    flips = [(False, False)]
    if target.precision == "fp32" and target.card.architecture >= 90:
        a, b = product.attributes["transpose_a"], not product.attributes["transpose_b"]
        flips += [(a, b)] if a or b else []
    return {
        f"{'transposed ' * any(flip)}algorithm {number}": partial(_launches, layout, epilogue, flip, number)
        for flip in flips
        for number in range(ALGORITHMS)
    }


def _launches(layout: Layout, epilogue: Epilogue, flips: tuple[bool, bool], algorithm: int) -> list[Launch]:
    product, target = epilogue.members[0], layout.target
    launches: list[Launch] = []
    operands = [layout.operand(x) for x in product.inputs]
    for side, source in enumerate(operands):
        if flips[side]:
            operands[side] = Buffer("transposed", source.pitch, padded(source.rows), source.dtype, scratch=True)
            launches.append(_transpose(source, operands[side], target.card.overlaps_launches))
    (a, b), out = operands, layout.buffer(epilogue.members[-1])
    shape = ProductShape(
        (a.rows, a.pitch),
        (b.rows, b.pitch),
        (out.rows, out.pitch),
        product.attributes["transpose_a"] != flips[0],
        product.attributes["transpose_b"] != flips[1],
        target.precision,
        out.dtype,
        epilogue.bias is not None,
        epilogue.relu,
        target.deterministic,
    )
    # cuBLASLt reads the bias in the type of its output.
    bias = None if epilogue.bias is None else (layout.operand if out.dtype == "bf16" else layout.buffer)(epilogue.bias)
    addend = None if epilogue.addend is None else layout.buffer(epilogue.addend)
    summary = f"{' '.join(x.op for x in epilogue.members)} {out.rows}x{out.pitch}x{shape.depth} (algorithm {algorithm})"
    return [*launches, ProductLaunch(shape, algorithm, a, b, out, bias, addend, summary)]


def _transpose(source: Buffer, result: Buffer, overlaps: bool) -> Launch:
    return kernel_launch(
        kernel_file("transpose"),
        "transpose",
        (-(-result.pitch // 64) * -(-source.pitch // 64),),
        {"source": source, "result": result},
        writes=(result,),
        overlaps=overlaps,
        constants={"rows": source.rows, "width": source.pitch, "pitch": result.pitch},
    )
