"""The lowered form of a program: launches over buffers. Plain data."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import resources
from typing import Any, ClassVar, Literal, TypeAlias

from hotloop.backends.precision import Precision
from hotloop.sizes import round_up

ALGORITHMS = 8  # how many of cuBLASLt's suggestions are considered: its first is often not its fastest
_ITEM_BYTES = {"bf16": 2, "fp32": 4, "i32": 4, "i1": 1}


@dataclass(frozen=True, eq=False)
class Buffer:
    """A row-major matrix on the device. Outside a table, whatever lies beyond the value's own shape is zero.

    A *view* is the columns `span` of another buffer, its `base`. One that ends its base's rows has their padding too.
    """

    name: str
    rows: int
    pitch: int
    dtype: str
    home: Literal["arena", "buffer", "table"] = "arena"
    scratch: bool = False  # holds no value of the graph, and belongs to one implementation of a region
    base: "Buffer | None" = None
    span: range | None = None

    def view(self, span: range) -> "Buffer":
        return replace(self, name=f"{self.name}[{span.start}:{span.stop}]", base=self, span=span)

    @property
    def owner(self) -> "Buffer":
        """The buffer that is given memory."""
        return self.base or self

    @property
    def item_bytes(self) -> int:
        return _ITEM_BYTES[self.dtype]

    @property
    def offset(self) -> int:
        """The bytes from its owner's start to its own."""
        return self.span.start * self.item_bytes if self.span else 0

    @property
    def columns(self) -> int:
        """How much of each row is its own."""
        return len(self.span) if self.span else self.pitch

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.item_bytes

    @property
    def aligned(self) -> bool:
        """Whether it starts on 16 bytes. A table may be any run of rows from a caller's array."""
        return (self.pitch * self.item_bytes if self.home == "table" else self.offset) % 16 == 0

    @property
    def has_tiles(self) -> bool:
        """Whether the copy engine can move its tiles: its rows start and end on 16 bytes, and their number is known."""
        is_aligned = all(
            x % 16 == 0 for x in (self.offset, self.pitch * self.item_bytes, self.columns * self.item_bytes)
        )
        return is_aligned and self.home != "table" and self.dtype in ("bf16", "fp32")

    @property
    def needs_long_offsets(self) -> bool:
        return self.home == "table" or self.rows * self.pitch >= 2**30

    def __str__(self) -> str:
        return f"{self.name}:{self.dtype}[{self.rows or '*'}x{self.pitch}]"


@dataclass(frozen=True)
class Stride:
    """An argument: how far apart the members' matrices of a buffer lie, in units of so many bytes."""

    buffer: Buffer
    unit: int


@dataclass(frozen=True)
class Tiled:
    """An argument: a buffer for `read_tile` or `write_tile`. Beyond its edges they read zeros, and write nothing.

    laid_out: for a kernel in Gluon, which must be told how a tile lies in shared memory.
    multiplied: it is a product's operand. The copy engine rounds one in fp32 to TF32, as it reads.
    """

    buffer: Buffer
    rows: int
    columns: int
    laid_out: bool = False
    multiplied: bool = False


Argument: TypeAlias = Buffer | Tiled | int


@cache
def kernel_file(name: str) -> str:
    """The text of a file in `kernels/`. Kernels travel as text, so that a warm start never imports Triton."""
    return (resources.files(__package__) / "kernels" / f"{name}.py").read_text(encoding="utf-8")


def specialized(file: str, settings: Mapping[str, object]) -> str:
    """A kernel file with other values for its module-level constants."""
    lines = {name: f"\n{name} = tl.constexpr({setting!r})" for name, setting in settings.items()}
    source = re.sub(r"\n(\w+) = .*", lambda line: lines.pop(line[1], line[0]), kernel_file(file))
    assert not lines, lines
    return source


@dataclass(frozen=True)
class Kernel:
    """A Triton function with everything that its compiled form depends on."""

    source: str
    name: str
    arguments: tuple[tuple[str, str, bool], ...]  # name, Triton type, whether it is a multiple of 16
    constants: tuple[tuple[str, object], ...]
    warps: int
    stages: int
    overlaps: bool

    @property
    def module(self) -> str:
        """A whole module: the device functions, then the kernel."""
        shared = kernel_file("device_math").replace("tl.constexpr(False)", f"tl.constexpr({self.overlaps})")
        own = (line for line in self.source.splitlines() if not line.startswith("from hotloop."))
        return shared + "\n\n" + "\n".join(own) + "\n"

    @cached_property
    def key(self) -> str:
        parts = (self.module, self.name, self.arguments, self.constants, self.warps, self.stages)
        return hashlib.sha256(repr(parts).encode()).hexdigest()


@dataclass(frozen=True)
class KernelLaunch:
    runs_in: ClassVar[str] = "triton"
    kernel: Kernel
    grid: tuple[int, ...]
    arguments: tuple[Argument | Stride, ...]
    writes: tuple[Buffer, ...]
    summary: str
    operations: int = 0  # in its products
    may_overwrite: Mapping[Buffer, list[Buffer]] = field(default_factory=dict)
    sets: tuple[Buffer, ...] = ()  # what it writes anew though the graph may add to it, which then needs no clearing

    @property
    def buffers(self) -> list[Buffer]:
        return [x.buffer if isinstance(x, Tiled) else x for x in self.arguments if isinstance(x, Buffer | Tiled)]


def kernel_launch(
    source: str,
    name: str,
    grid: tuple[int, ...],
    arguments: Mapping[str, Argument],
    *,
    writes: tuple[Buffer, ...],
    overlaps: bool,
    summary: str = "",
    warps: int = 4,
    stages: int = 1,
    constants: Mapping[str, object] | None = None,
    operations: int = 0,
) -> KernelLaunch:
    """A launch of the function `name` in `source`. Its run-time arguments come first, in this order."""
    typed = tuple((key, _type_of(x), isinstance(x, Buffer) and x.aligned) for key, x in arguments.items())
    kernel = Kernel(source, name, typed, tuple((constants or {}).items()), warps, stages, overlaps)
    return KernelLaunch(kernel, grid, tuple(arguments.values()), writes, summary or name, operations)


def _type_of(argument: Argument) -> str:
    if isinstance(argument, Tiled):
        layout = f",NVMMASharedLayout(128, {8 * argument.buffer.item_bytes}, rank=3)" * argument.laid_out
        return f"tensordesc<{argument.buffer.dtype}[1, {argument.rows}, {argument.columns}]{layout}>"
    return f"*{argument.dtype}" if isinstance(argument, Buffer) else "i32"


def written_launch(
    function: str, programs: int, arguments: Mapping[str, Any], writes: str, overlaps: bool, **constants: float
) -> KernelLaunch:
    """A launch of `file.name` in `kernels/`, on 4 warps unless `warps` is given. `writes` names what it writes."""
    file, name = function.split(".")
    options: dict[str, Any] = {"overlaps": overlaps, "warps": constants.pop("warps", 4), "constants": constants}
    written = tuple(arguments[each] for each in writes.split())
    return kernel_launch(kernel_file(file), name, (programs,), arguments, writes=written, **options)


@dataclass(frozen=True)
class ProductShape:
    """`out = relu(op(a) @ op(b) + bias + addend)`, in row-major terms, as far as cuBLASLt's choice depends on it."""

    out: tuple[int, int]
    depth: int
    pitches: tuple[int, int, int]  # of a, b and out
    transpose_a: bool
    transpose_b: bool
    precision: Precision
    out_type: str
    bias: bool
    relu: bool
    deterministic: bool
    alignment: int  # the bytes to which all its matrices are aligned, as far as its views tell
    members: int = 1
    scales: tuple[float, float] = (1.0, 1.0)  # of the product and of the addend

    @property
    def matrices(self) -> list[tuple[int, int, int]]:
        """The rows, columns and pitch of a, b and out, as they lie in memory."""
        rows, width = self.out
        depth = self.depth
        a = (depth, rows) if self.transpose_a else (rows, depth)
        b = (width, depth) if self.transpose_b else (depth, width)
        return [(*a, self.pitches[0]), (*b, self.pitches[1]), (rows, width, self.pitches[2])]


@dataclass(frozen=True)
class ProductLaunch:
    runs_in: ClassVar[str] = "cublaslt"
    shape: ProductShape
    algorithm: int  # a position in cuBLASLt's list of suggestions
    a: Buffer
    b: Buffer
    out: Buffer
    bias: Buffer | None
    addend: Buffer | None
    summary: str

    def __post_init__(self) -> None:
        """The library is told the types, and would read any bytes as those."""
        assert self.a.dtype == self.b.dtype == self.shape.precision.operand_type, self
        assert all(x.dtype == self.shape.out_type for x in (self.out, self.bias, self.addend) if x), self

    @property
    def buffers(self) -> list[Buffer]:
        return [x for x in (self.a, self.b, self.bias, self.addend, self.out) if x is not None]

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return (self.out,)

    @property
    def sets(self) -> tuple[Buffer, ...]:
        return (self.out,) if self.addend is None else ()

    @property
    def operations(self) -> int:
        return 2 * self.shape.members * self.out.rows * self.out.columns * self.shape.depth

    @property
    def may_overwrite(self) -> Mapping[Buffer, list[Buffer]]:
        return {}


@dataclass(frozen=True)
class AttentionShape:
    """Unmasked attention in even sequences, in bf16, with buffers as in `kernels/attention.py` and no padding."""

    task: Literal["result", "result and log sums", "gradients"]
    count: int
    heads: int
    head_size: int
    query_length: int
    key_length: int
    scale: float
    pitches: tuple[tuple[str, int], ...]  # for the name of each matrix

    @property
    def workspace_bytes(self) -> int:
        """Room for the queries' gradient and a sum for each query, in fp32 and in whole tiles."""
        queries = self.count * self.heads * round_up(self.query_length, 128)
        sums = 4 * queries * (self.head_size + 2) if self.task == "gradients" else 0
        return (1 << 16) + sums


@dataclass(frozen=True)
class AttentionLaunch:
    runs_in: ClassVar[str] = "cudnn"
    sets: ClassVar[tuple[Buffer, ...]] = ()
    shape: AttentionShape
    arguments: Mapping[str, Buffer]
    writes: tuple[Buffer, ...]
    summary: str
    operations: int
    may_overwrite: Mapping[Buffer, list[Buffer]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        types = {"log_sums": "fp32", "workspace": "i1"}
        assert all(x.dtype == types.get(name, "bf16") for name, x in self.arguments.items()), self

    @property
    def buffers(self) -> list[Buffer]:
        return list(self.arguments.values())


Launch: TypeAlias = KernelLaunch | ProductLaunch | AttentionLaunch
