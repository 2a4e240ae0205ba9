"""Writing a kernel in LLVM's intermediate language, with Python's operators.

Python runs while a kernel is written, not while it runs. `a + b` on two registers adds an instruction to their `Code`,
and a Python `for` repeats instructions. What the kernel decides for itself is written with `loop` and `when`.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from itertools import count
from typing import TypeAlias

import numpy as np

from hotloop.backends.cpu.native.launches import Argument, Kernel

ENTRY = "kernel"  # the function's name in every source


class Type(Enum):
    """In the order of promotion: an operation on two types is done in the later one."""

    BOOL = "i1"
    BYTE = "i8"
    INT = "i32"
    WORD = "i64"
    REAL = "float"
    DOUBLE = "double"

    @property
    def is_real(self) -> bool:
        return self in (Type.REAL, Type.DOUBLE)

    @property
    def bits(self) -> int:
        return {Type.REAL: 32, Type.DOUBLE: 64}.get(self) or int(self.value[1:])

    def spelled(self, lanes: int) -> str:
        return f"<{lanes} x {self.value}>" if lanes > 1 else self.value


_PROMOTION = list(Type)
Operand: TypeAlias = "Register | float"


def _operator(of_integers: str, of_reals: str = "", reflected: bool = False) -> Callable[..., "Register"]:
    def apply(a: "Register", b: Operand) -> "Register":
        a, b = a.code.alike(b, a) if reflected else a.code.alike(a, b)
        instruction = of_reals if a.type.is_real else of_integers
        return a.code.result(f"{instruction} {a}, {b.name}", Type.BOOL if "cmp" in instruction else a.type, a.lanes)

    return apply


@dataclass(frozen=True, eq=False)
class Register:
    """One number, or a vector with a number in each of its *lanes*. One number beside a vector stands in every lane."""

    code: "Code"
    name: str
    type: Type
    lanes: int = 1

    __add__, __radd__ = _operator("add", "fadd"), _operator("add", "fadd", reflected=True)
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", reflected=True)
    __mul__, __rmul__ = _operator("mul", "fmul"), _operator("mul", "fmul", reflected=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", reflected=True)
    __floordiv__ = _operator("sdiv")  # of numbers that are not negative
    __mod__ = _operator("srem")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")  # brings in zeros
    __lt__ = _operator("icmp slt", "fcmp olt")
    __le__ = _operator("icmp sle", "fcmp ole")
    __gt__ = _operator("icmp sgt", "fcmp ogt")
    __ge__ = _operator("icmp sge", "fcmp oge")
    equals = _operator("icmp eq", "fcmp oeq")
    differs = _operator("icmp ne", "fcmp une")  # NaN differs from everything

    def __neg__(self) -> "Register":
        return self.code.result(f"fneg {self}", self.type, self.lanes) if self.type.is_real else 0 - self

    def __str__(self) -> str:
        return f"{self.type.spelled(self.lanes)} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("A register has no value while a kernel is written. Use `when` or `select`.")

    def to(self, type: Type) -> "Register":
        """The same number in another type. A real number that no integer is near gives any integer."""
        if type is self.type:
            return self
        widens = type.bits > self.type.bits
        if type is Type.BOOL:
            return self.differs(0)
        if self.type.is_real:
            instruction = ("fpext" if widens else "fptrunc") if type.is_real else "fptosi"
        elif self.type is Type.BOOL:
            instruction = "uitofp" if type.is_real else "zext"
        else:
            instruction = "sitofp" if type.is_real else "sext" if widens else "trunc"
        converted = self.code.result(f"{instruction} {self} to {type.spelled(self.lanes)}", type, self.lanes)
        return self.code.result(f"freeze {converted}", type, self.lanes) if instruction == "fptosi" else converted

    def bits_as(self, type: Type) -> "Register":
        return self.code.result(f"bitcast {self} to {type.spelled(self.lanes)}", type, self.lanes)

    def spread(self, lanes: int) -> "Register":
        return self if lanes == self.lanes else self.shuffled([0] * lanes)

    def shuffled(self, order: Sequence[int]) -> "Register":
        """The lanes that `order` names. Naming the one after the last gives a zero."""
        code, vector = self.code, f"<{self.lanes} x {self.type.value}>"
        name = self.name if self.lanes > 1 else code.emit(f"insertelement {vector} poison, {self}, i32 0")
        if len(order) == 1:
            return code.result(f"extractelement {vector} {name}, i32 {order[0]}", self.type)
        mask = f"<{len(order)} x i32> <{', '.join(f'i32 {lane}' for lane in order)}>"
        return code.result(f"shufflevector {vector} {name}, {vector} zeroinitializer, {mask}", self.type, len(order))


@dataclass(frozen=True, eq=False)
class Pointer:
    """To elements of one type. `pointer + n` is n elements on."""

    code: "Code"
    name: str
    type: Type

    def __add__(self, elements: Register | int) -> "Pointer":
        offset = self.code.register(elements, Type.WORD).to(Type.WORD)
        return Pointer(self.code, self.code.emit(f"getelementptr {self.type.value}, {self}, {offset}"), self.type)

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def to(self, type: Type) -> "Pointer":
        return Pointer(self.code, self.name, type)

    def load(self, lanes: int = 1) -> Register:
        return self.code.result(f"load {self.type.spelled(lanes)}, {self}, {self._alignment}", self.type, lanes)

    def store(self, x: Operand) -> None:
        self.code.do(f"store {self.code.register(x, self.type).to(self.type)}, {self}, {self._alignment}")

    def atomically(self, operation: str, x: Operand) -> Register:
        """Does "add" or "xchg", and returns what was there. Whoever sees its effect sees all writes before it."""
        return self.code.result(f"atomicrmw {operation} {self}, {self.code.register(x, self.type)} acq_rel", self.type)

    def observe(self) -> Register:
        """A load of what other threads change atomically."""
        return self.code.result(f"load atomic {self.type.value}, {self} acquire, {self._alignment}", self.type)

    @property
    def _alignment(self) -> str:
        return f"align {self.type.bits // 8}"


class Variable:
    """What changes from one turn of a loop to the next. LLVM keeps it in registers."""

    def __init__(self, first: Register) -> None:
        self.place, self._lanes = first.code.local(first.type, first.lanes), first.lanes
        self.set(first)

    def get(self) -> Register:
        return self.place.load(self._lanes)

    def set(self, x: Operand) -> None:
        self.place.store(self.place.code.register(x, self.place.type).spread(self._lanes))


class Code:
    """One kernel, as it is being written."""

    def __init__(self) -> None:
        self._numbers = count()
        self._declarations: dict[str, None] = {}
        self._opening: list[str] = []  # runs first, so what it makes can be used anywhere
        self._body: list[str] = []
        self._parameters: dict[str | Argument, Register] = {}

    def finish(self) -> Kernel:
        header = f"define void @{ENTRY}(ptr %arguments) nounwind {{"
        lines = [*self._declarations, header, *self._opening, *self._body, "ret void", "}"]
        return Kernel("\n".join(lines), tuple(self._parameters))

    def do(self, instruction: str) -> None:
        self._body.append(instruction)

    def emit(self, instruction: str, opening: bool = False) -> str:
        """Adds an instruction that has a result, and returns the name of that."""
        name = f"%r{next(self._numbers)}"
        (self._opening if opening else self._body).append(f"{name} = {instruction}")
        return name

    def result(self, instruction: str, type: Type, lanes: int = 1) -> Register:
        return Register(self, self.emit(instruction), type, lanes)

    def argument(self, parameter: str | Argument) -> Register:
        """One of the kernel's parameters, as a 64-bit integer. Asking for it adds it to them."""
        if parameter not in self._parameters:
            place = self.emit(f"getelementptr i64, ptr %arguments, i64 {len(self._parameters)}", opening=True)
            self._parameters[parameter] = Register(self, self.emit(f"load i64, ptr {place}", opening=True), Type.WORD)
        return self._parameters[parameter]

    def pointer(self, address: Register | str | Argument, type: Type = Type.REAL) -> Pointer:
        """To an address that is computed, or is a parameter."""
        word = address if isinstance(address, Register) else self.argument(address)
        return Pointer(self, self.emit(f"inttoptr {word} to ptr"), type)

    def local(self, type: Type, lanes: int = 1) -> Pointer:
        """A place on the stack."""
        return Pointer(self, self.emit(f"alloca {type.spelled(lanes)}", opening=True), type)

    def register(self, x: Operand, type: Type, lanes: int = 1) -> Register:
        """A Python number as a constant of this type, and a register as it is."""
        if isinstance(x, Register):
            return x
        literal = _literal(x, type)
        return Register(self, f"splat ({type.value} {literal})" if lanes > 1 else literal, type, lanes)

    def vector(self, numbers: Sequence[float], type: Type) -> Register:
        if len(numbers) == 1:
            return self.register(numbers[0], type)
        return Register(
            self, f"<{', '.join(f'{type.value} {_literal(x, type)}' for x in numbers)}>", type, len(numbers)
        )

    def alike(self, *operands: Operand) -> list[Register]:
        """The operands in one type and one number of lanes."""
        registers = [x for x in operands if isinstance(x, Register)]
        type = max((x.type for x in registers), key=_PROMOTION.index)
        lanes = max(x.lanes for x in registers)
        return [self.register(x, type, lanes).to(type).spread(lanes) for x in operands]

    def intrinsic(self, name: str, *operands: Operand) -> Register:
        """One of LLVM's own functions of real numbers."""
        first, *_ = registers = self.alike(*operands)
        spelled = first.type.spelled(first.lanes)
        function = f"@llvm.{name}.{f'v{first.lanes}' if first.lanes > 1 else ''}f{first.type.bits}"
        self.declare(f"{spelled} {function}({', '.join([spelled] * len(registers))})")
        return self.result(f"call {spelled} {function}({', '.join(map(str, registers))})", first.type, first.lanes)

    def declare(self, signature: str) -> None:
        self._declarations[f"declare {signature}"] = None

    def call(self, address: Register, *arguments: Pointer | Register) -> None:
        """A C function whose result, if any, is not wanted."""
        self.do(f"call void {self.pointer(address).name}({', '.join(map(str, arguments))})")

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        inside, after = self._label(), self._label()
        self._body += [f"br {condition}, label %{inside}, label %{after}", f"{inside}:"]
        yield
        self._body += [f"br label %{after}", f"{after}:"]

    @contextmanager
    def while_(self, condition: Callable[[], Register]) -> Iterator[None]:
        test, inside, after = self._label(), self._label(), self._label()
        self._body += [f"br label %{test}", f"{test}:"]
        holds = condition()
        self._body += [f"br {holds}, label %{inside}, label %{after}", f"{inside}:"]
        yield
        self._body += [f"br label %{test}", f"{after}:"]

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Register]:
        """As `for index in range(start, stop, step)`, with a step above zero."""
        index = Variable(self.register(start, Type.WORD).to(Type.WORD))
        with self.while_(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    def _label(self) -> str:
        return f"block{next(self._numbers)}"


def _literal(number: float, type: Type) -> str:
    if not type.is_real:
        return str(int(number))
    with np.errstate(over="ignore"):
        exact = float(np.float32(number)) if type is Type.REAL else number
    return "0x" + struct.pack(">d", exact).hex()  # LLVM spells both real types by the bits of a double
