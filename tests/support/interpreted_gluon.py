"""As much of Gluon as our kernels use, on top of Triton's interpreter, which has none of it.

Layouts mean nothing here. Whatever is asynchronous happens as late as it may, and a program's groups of warps run one
at a time, each until it must wait. So memory that is reused too early gives wrong numbers, and a deadlock is an error.
"""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import triton
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

_warps = threading.local()  # what the present group of warps has in flight, and how it lets the others run


def with_stand_ins(module):
    """A kernel's text, with these in the place of Gluon's modules."""
    stand_ins = f"from {__name__} import async_copy, gl, gluon, hopper, mbarrier, tma"
    return re.sub(r"from triton.experimental.*", stand_ins, module)


def _number(x):
    return int(x.handle.data.item()) if isinstance(x, tl.tensor) else int(getattr(x, "value", x))


class _Barrier:
    def __init__(self):
        self.phase, self.expected, self.copies = 0, None, []
        self.arrivals = self.count = 0

    def has_passed(self, parity):
        if self.expected is not None and self.expected == sum(size for size, _ in self.copies):
            for _, finish in self.copies:
                finish()
            self.phase, self.expected, self.copies = self.phase + 1, None, []
        return self.phase % 2 != parity


class _Shared:
    def __init__(self, array):
        self.array, self.shape = array, [tl.constexpr(side) for side in array.shape]
        self.dtype = tl.bfloat16 if array.dtype == np.uint16 else tl.float32

    def index(self, number):
        assert 0 <= _number(number) < len(self.array)
        part = self.array[_number(number)]
        return part[0] if part.dtype == object else _Shared(part)

    def slice(self, start, length, dim):
        return _Shared(self.array[(*[slice(None)] * dim, slice(_number(start), _number(start + length)))])

    def reshape(self, shape):
        assert self.array.shape == (1, *map(_number, shape))
        return _Shared(self.array[0])

    def permute(self, order):
        return _Shared(self.array.transpose(order))

    def load(self, layout=None):
        return tl.tensor(TensorHandle(self.array.copy(), self.dtype), tl.block_type(self.dtype, self.shape))

    def store(self, tile):
        self.array[...] = tile.handle.data

    def spoiled(self):
        self.array[...] = 0xFFFF if self.dtype == tl.bfloat16 else np.nan
        return self


def _allocate(dtype, shape, layout):
    shape = list(map(_number, shape))
    if dtype == tl.int64:
        return _Shared(np.array([[_Barrier()] for _ in range(shape[0])]))
    return _Shared(np.empty(shape, np.uint16 if dtype == tl.bfloat16 else np.float32)).spoiled()


def _wait(barrier, parity):
    _warps.run_others_until(partial(barrier.has_passed, _number(parity)))


def _init(barrier, count):
    barrier.count = _number(count)


def _arrive(barrier):
    barrier.arrivals += 1
    barrier.phase += barrier.arrivals % barrier.count == 0


def _expect(barrier, size):
    assert barrier.expected is None
    barrier.expected = _number(size)


def _copy_in(matrices, corner, barrier, room):
    room.spoiled()
    barrier.copies.append((room.array.nbytes, lambda: room.store(matrices.load(corner))))


def _copy_out(matrices, corner, room):
    _warps.stores.append(lambda: matrices.store(corner, room.load()))


def _load_later(room, pointers, mask):
    room.spoiled()
    _warps.uncommitted.append(lambda: room.store(tl.load(pointers, mask, 0)))


def _commit():
    loads, _warps.uncommitted = _warps.uncommitted, []
    _warps.loads.append(lambda: _finish(loads, 0))


def _finish(in_flight, left):
    while len(in_flight) > _number(left):
        in_flight.pop(0)()


def _multiply(a, b, running, use_acc=True, is_async=False):
    def finish():
        left = a.load() if isinstance(a, _Shared) else a
        running.append(tl.dot(left, b.load(), running.pop() if use_acc else None))

    running = running if isinstance(running, list) else [running]
    _warps.products.append(finish)
    return running if is_async else _await_products(0, (running,))


def _await_products(left, running):
    _finish(_warps.products, left)
    return (running[0][-1], *running[1:]) if running[1:] else running[0][-1]


def _specialize(groups, *_):
    turn, conditions = threading.Condition(), dict.fromkeys(range(len(groups)), lambda: True)
    running = [0]

    def pass_on():
        running[0] = next((number for number, holds in conditions.items() if holds()), None)
        turn.notify_all()

    def run_others_until(number, holds):
        conditions[number] = holds
        if running[0] == number and not holds():
            pass_on()
        turn.wait_for(lambda: running[0] in (number, None))
        assert running[0] == number, "the warps all wait for each other"

    def run(number):
        _warps.stores, _warps.products, _warps.uncommitted, _warps.loads = [], [], [], []
        _warps.run_others_until = partial(run_others_until, number)
        with turn, np.errstate(all="ignore"):
            try:
                run_others_until(number, lambda: True)
                groups[number][0](*groups[number][1])
                assert not (_warps.stores or _warps.products or _warps.uncommitted or _warps.loads)
            finally:
                del conditions[number]
                pass_on()

    with ThreadPoolExecutor(len(groups)) as pool:
        list(pool.map(run, range(len(groups))))


def _nothing(*_, **__):
    return None


class _Language(SimpleNamespace):
    def __getattr__(self, name):
        return _nothing if name.endswith("Layout") else getattr(tl, name)


tl.tensor_descriptor.layout = tl.block_type.layout = None
tl.constexpr.__rmod__ = lambda self, number: number % self.value  # a loop counts in plain numbers here
gluon = SimpleNamespace(jit=triton.jit, constexpr_function=lambda function: _nothing)
gl = _Language(
    shared_memory_descriptor=_Shared,
    allocate_shared_memory=_allocate,
    arange=lambda start, stop, layout: tl.arange(start, stop),
    zeros=lambda shape, dtype, layout: tl.zeros(shape, dtype),
    convert_layout=lambda x, layout, **_: x,
    warp_specialize=_specialize,
)
hopper = SimpleNamespace(warpgroup_mma=_multiply, warpgroup_mma_wait=_await_products, fence_async_shared=_nothing)
mbarrier = SimpleNamespace(MBarrierLayout=_nothing, init=_init, wait=_wait, arrive=_arrive, expect=_expect)
tma = SimpleNamespace(
    tensor_descriptor=tl.tensor_descriptor,
    async_load=_copy_in,
    async_store=_copy_out,
    store_wait=lambda left: _finish(_warps.stores, left),
)
async_copy = SimpleNamespace(
    async_load=_load_later, commit_group=_commit, wait_group=lambda left: _finish(_warps.loads, left)
)
