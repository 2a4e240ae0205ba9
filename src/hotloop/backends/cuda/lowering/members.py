"""Making a launch do its work for every member of a pack, each on its own memory."""

from dataclasses import replace

from hotloop.backends.cuda.launches import Buffer, KernelLaunch, Launch, ProductLaunch, Stride
from hotloop.backends.cuda.lowering.options import Option

_ALIGNMENT = 16  # the bytes to which every member's part of a wide matrix is aligned


def for_members(option: Option, members: int) -> list[Launch]:
    return [_for_members(launch, members) for launch in option()] if members > 1 else option()


def _for_members(launch: Launch, members: int) -> Launch:
    if isinstance(launch, KernelLaunch):
        return on_a_second_axis(launch, members)
    assert isinstance(launch, ProductLaunch)
    return replace(launch, shape=replace(launch.shape, members=members, alignment=_ALIGNMENT))


def on_a_second_axis(launch: KernelLaunch, members: int) -> KernelLaunch:
    """A kernel that moves each pointer on to its member's matrix, and calls the given one, which is inlined.

    The strides come at run time, so that one kernel serves any plan of memory, and a matrix that is shared or is not.
    """
    kernel = launch.kernel
    typed, strides, passed = list(kernel.arguments), [], []
    for place, ((name, kind, _), given) in enumerate(zip(kernel.arguments, launch.arguments, strict=True)):
        if not isinstance(given, Buffer):
            passed.append(name)
            continue
        # The compiler keeps to wide loads only if it sees that a stride is a multiple of 16 bytes.
        is_aligned = given.aligned and given.rows * given.pitch * given.item_bytes % _ALIGNMENT == 0
        unit = _ALIGNMENT if is_aligned else given.item_bytes
        typed[place] = name, kind, is_aligned
        typed.append((f"{name}_stride", "i32", False))
        strides.append(Stride(given, unit))
        passed.append(f"{name} + member * {name}_stride * {unit // given.item_bytes}")
    constants = [name for name, _ in kernel.constants]
    name = f"{kernel.name}_of_members"
    lines = [
        kernel.source,
        "",
        f"@type({kernel.name})",  # in the same language, Triton or Gluon
        f"def {name}({', '.join([*(x[0] for x in typed), *(f'{x}: tl.constexpr' for x in constants)])}):",
        "    member = tl.program_id(1).to(tl.int64)",
        f"    {kernel.name}({', '.join([*passed, *(f'{x}={x}' for x in constants)])})",
    ]
    (programs,) = launch.grid
    return replace(
        launch,
        kernel=replace(kernel, source="\n".join(lines), name=name, arguments=tuple(typed)),
        grid=(programs, members),
        arguments=(*launch.arguments, *strides),
        operations=members * launch.operations,
    )
