"""Every way in which a region can run, the default first."""

import hashlib
from collections.abc import Sequence
from functools import partial

from hotloop.backends.cuda.generator.region import generate
from hotloop.backends.cuda.generator.relay_frame import suits_relay
from hotloop.backends.cuda.generator.tilings import RELAY, Tiling, outline, tilings
from hotloop.backends.cuda.layout import Layout, is_transposed
from hotloop.backends.cuda.lowering.attention import keeps_log_sums
from hotloop.backends.cuda.lowering.library_products import Epilogue, library_stage, longest_epilogue
from hotloop.backends.cuda.lowering.options import Plan, Stage
from hotloop.backends.cuda.lowering.own_kernels import PLANS
from hotloop.backends.cuda.lowering.rewrites import WIDEST_ROW_TRANSPOSED_IN_PASSING
from hotloop.compiler.regions import Region, Role, sums_rows
from hotloop.ir import Value
from hotloop.ops.products import depth_of

_WIDEST_ROW_BESIDE_A_PRODUCT = 256  # with a tile of 64 wider rows, registers spill
_DEEPEST_WITH_WHOLE_ROWS = 1024  # every tile reads all the weights
_DEEPEST_FUSED_BY_DEFAULT = 512  # beyond, the library's faster main loop outweighs a pass over its result
_DEEPEST_RELAYED_ALONE = 1024


def plans_for(layout: Layout, region: Region) -> dict[str, Plan]:
    graph, product = layout.graph, region.members[0]
    if graph.role(product) is Role.OPAQUE:
        return PLANS[product.op](layout, region)
    if graph.role(product) is not Role.PRODUCT or graph.is_vector_product(product):
        return {"fused": _generated(layout, region.members), "apart": _apart(layout, region.members)}

    def after(done: Sequence[Value]) -> list[Value]:
        return [x for x in region.members if x not in done]

    epilogue = longest_epilogue(layout, region)
    if pair := graph.large_products(region.members)[1:]:
        early = region.members[: region.members.index(pair[0])]
        early += tuple(x for x in after(early) if _stores_a_sum(x) and x.inputs[0] in early)
        first, second = (plans_for(layout, graph.region(x)) for x in (early, after(early)))
        together = {"pair": [_stage(layout, region, [RELAY])]} if suits_relay(layout, region) else {}
        return {name: first[name if name == "apart" else "library"] + x for name, x in second.items()} | together
    plans = {"library": [_product_stage(layout, region, epilogue), *_generated(layout, after(epilogue.members))]}
    if epilogue.addend is not None and after(epilogue.members):  # the kernel that follows may add it for less
        shorter = longest_epilogue(layout, region, may_add=False)
        plans["library, sum later"] = [
            _product_stage(layout, region, shorter),
            *_generated(layout, after(shorter.members)),
        ]
    if after(epilogue.members) and _suits_triton(layout, region):
        fused = {"tile": _generated(layout, region.members)}
        is_slow = layout.target.precision.rounds_to_tf32 and not is_transposed(product, 1)
        plans = plans | fused if is_slow or depth_of(product) > _DEEPEST_FUSED_BY_DEFAULT else fused | plans
    # For a region whose fused kernels outgrow shared memory, or an epilogue that the library does not have.
    bare = epilogue if not after(epilogue.members) and sums_rows(product) else Epilogue([product])
    return plans | {"apart": [library_stage(layout, bare), *_apart(layout, after(bare.members))]}


def _product_stage(layout: Layout, whole: Region, epilogue: Epilogue) -> Stage:
    """The library's algorithms, and a relay where the sum is short, so that writing the result is much of the work."""
    region = layout.graph.region(epilogue.members)
    may_win = depth_of(region.members[0]) <= _DEEPEST_RELAYED_ALONE and suits_relay(layout, region)
    if len(whole.members) > len(region.members) and suits_relay(layout, whole):  # then that is the one to time
        may_win = False
    return library_stage(layout, epilogue) | _stage(layout, region, [RELAY] * may_win)


def _suits_triton(layout: Layout, region: Region) -> bool:
    """Whether a generated product might win, by saving a pass over the result of the library's faster one."""
    graph, product = layout.graph, region.members[0]
    on_tensor_cores = layout.target.precision.uses_tensor_cores and graph.rules.enabled
    if not on_tensor_cores or not product.rows.name or product.width == 1:
        return False
    shape, depth = outline(graph, region), depth_of(product)
    if shape.has_dots and depth > _DEEPEST_FUSED_BY_DEFAULT:
        return False
    widest = min(_WIDEST_ROW_BESIDE_A_PRODUCT, graph.rules.resident)
    return not shape.whole_rows or (
        product.width <= widest and depth <= _DEEPEST_WITH_WHOLE_ROWS and not shape.sums_rows
    )


def _generated(layout: Layout, members: Sequence[Value]) -> list[Stage]:
    if not members:
        return []
    region = layout.graph.region(members)
    shape = outline(layout.graph, region)
    if shape.transposes and shape.whole_rows and shape.width > WIDEST_ROW_TRANSPOSED_IN_PASSING:
        copies = [x for x in members if x.op == "column_major"]
        return _generated(layout, [x for x in members if x not in copies]) + _generated(layout, copies)
    choices = tilings(shape, layout.target, layout.graph.rules.resident)
    if suits_relay(layout, region):  # it is the fastest, but takes too long to compile for a job that is not tuned
        choices.insert(1, RELAY)
    return [_stage(layout, region, choices)]


def _stage(layout: Layout, region: Region, choices: Sequence[Tiling]) -> Stage:
    return {str(tiling): partial(generate, layout, region, tiling) for tiling in choices}


def _stores_a_sum(member: Value) -> bool:
    """It must stay in the kernel that sums the rows. In another that walks them, every program would add the sum."""
    return member.op == "add_to" and sums_rows(member.inputs[0])


def _apart(layout: Layout, members: Sequence[Value]) -> list[Stage]:
    groups: dict[Value, list[Value]] = {}
    for member in members:
        joins = _stores_a_sum(member) and member.inputs[0] in groups
        groups.setdefault(member.inputs[0] if joins else member, []).append(member)
    # Assignments stay together, since one may read what another writes.
    assignments = [groups.pop(x)[0] for x in members if x.op == "assign"]
    return [stage for group in (*groups.values(), assignments) for stage in _generated(layout, group)]


def signature(layout: Layout, region: Region) -> str:
    """Equal for regions that have the same implementations at the same speeds, whatever their buffers are named."""
    numbers = {value: number for number, value in enumerate((*region.inputs, *region.values))}
    parts: list[object] = [layout.target, layout.graph.rules, keeps_log_sums(layout, region.members[0])]
    for value in numbers:
        is_read = value in region.inputs and (value.inputs or "name" in value.attributes)
        buffer = layout.buffer(value) if is_read or value in (*region.outputs, *region.stores) else None
        storage = buffer and (buffer.dtype, buffer.home, buffer.pitch, buffer.span)
        parts.append((value.shape, bool(value.rows.name), value in region.members, storage))
        if value not in region.inputs or value.op == "constant":
            attributes = {key: x for key, x in value.attributes.items() if key != "target"}
            parts.append((value.op, attributes, [numbers[x] for x in value.inputs]))
    return hashlib.sha256(repr(parts).encode()).hexdigest()
