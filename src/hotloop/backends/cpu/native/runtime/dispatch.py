"""The two kernels that run all others: the leader's, which goes through a list of launches, and a helper's.

A *call* is a record of 64-bit words: a kernel's address, and then its arguments. A *launch* is three: its number of
parts, the address of its first call, and the bytes from one call to the next.

Threads meet on a *board*, which has a cache line for each word, so that no two of them share one:

    BUSY       whether the leader is in a list
    DONE       how many of the launch's offered parts have ended
    SLOTS + n  the call that is offered to helper n, or zero

The leader offers each part but the first to its helper, runs the first, and then takes back whatever nobody has taken.
So it never waits for a helper that is asleep or has lost its core, and the results do not depend on who ran what.

A part that a helper has begun must be waited for. A thread that has waited long sleeps between its looks: only a core
that is idle draws a thread that has lost its own, and a container's quota counts the time spent looking.
"""

from collections.abc import Callable
from functools import cache

from hotloop.backends.cpu.kernels import CACHE_LINE
from hotloop.backends.cpu.native.generator.code import Code, Pointer, Register, Type, Variable
from hotloop.backends.cpu.native.generator.functions import select
from hotloop.backends.cpu.native.launches import Kernel

LAUNCH_WORDS = 3
BUSY, DONE, SLOTS = range(3)
WORDS_PER_LINE = CACHE_LINE // 8
_LOOKS_PER_TURN = 256  # after which a waiting thread lets any other have its core
_IDLE_TURNS = 200  # about a millisecond, in which Python often has the next list ready
_TURNS_AWAKE = 400
_MICROSECONDS_ASLEEP = 50
_PAUSES = {"x86_64": ("llvm.x86.sse2.pause", "", ""), "aarch64": ("llvm.aarch64.hint", "i32", "i32 1")}


@cache
def leader(architecture: str) -> Kernel:
    """Runs the launches from `first` to `stop` of a list of `count`, which repeats. With no `board`, it works alone."""
    code = Code()
    launches, count, first, stop, board = map(code.argument, ("launches", "count", "first", "stop", "board"))
    with code.loop(first, stop) as position:
        launch = code.pointer(launches, Type.WORD) + position % count * LAUNCH_WORDS
        parts, calls, step = ((launch + word).load() for word in range(LAUNCH_WORDS))
        offered = select(board.differs(0), parts - 1, 0)
        with code.loop(0, offered) as helper:
            _line(code, SLOTS + helper).atomically("xchg", calls + (helper + 1) * step)
        with code.loop(0, parts - offered) as part:
            _run(code, calls + part * step)
        with code.when(offered > 0):
            with code.loop(0, offered) as helper:
                _take(code, _line(code, SLOTS + helper))
            done, turns = _line(code, DONE), Variable(code.register(0, Type.WORD))
            with code.while_(lambda: done.observe() < offered):
                _wait_a_turn(code, architecture, lambda: done.observe() < offered, turns)
            done.atomically("xchg", 0)
    return code.finish()


@cache
def helper(architecture: str) -> Kernel:
    """Runs what is offered to helper `number`, and returns once the leader has not been busy for a while."""
    code = Code()
    slot = _line(code, SLOTS + code.argument("number"))
    idle, turns = (Variable(code.register(0, Type.WORD)) for _ in range(2))
    with code.while_(lambda: idle.get() < _IDLE_TURNS):
        _wait_a_turn(code, architecture, lambda: slot.observe().equals(0), turns)
        _take(code, slot)
        idle.set(select(_line(code, BUSY).observe().equals(0), idle.get() + 1, 0))
    return code.finish()


def _line(code: Code, number: Register | int) -> Pointer:
    return code.pointer("board", Type.WORD) + number * WORDS_PER_LINE


def _run(code: Code, call: Register) -> None:
    words = code.pointer(call, Type.WORD)
    code.call(words.load(), words + 1)


def _take(code: Code, slot: Pointer) -> None:
    """Of two threads that try at once, the exchange gives the call to one."""
    with code.when(slot.observe().differs(0)):
        call = slot.atomically("xchg", 0)
        with code.when(call.differs(0)):
            _run(code, call)
            _line(code, DONE).atomically("add", 1)


def _wait_a_turn(code: Code, architecture: str, must_wait: Callable[[], Register], turns: Variable) -> None:
    """`turns` counts those in a row that were in vain."""
    pause, parameters, arguments = _PAUSES[architecture]
    code.declare(f"void @{pause}({parameters})")
    looks = Variable(code.register(0, Type.WORD))
    with code.while_(lambda: must_wait() & (looks.get() < _LOOKS_PER_TURN)):
        code.do(f"call void @{pause}({arguments})")
        looks.set(looks.get() + 1)
    turns.set(select(must_wait(), turns.get() + 1, 0))
    with code.when(turns.get() > _TURNS_AWAKE):
        code.call(code.argument("usleep"), code.register(_MICROSECONDS_ASLEEP, Type.INT))
    with code.when(turns.get() > 0):
        code.call(code.argument("sched_yield"))
