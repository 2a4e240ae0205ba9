"""The threads that run launches: the caller's, which leads, and a helper for each other core.

They take the place of BLAS's own, which is held to one thread meanwhile. That is a setting of the whole process, so
callers take turns, unless BLAS has only one thread anyway.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from hotloop.backends.cpu.native import toolchain
from hotloop.backends.cpu.native.launches import Argument, Kernel
from hotloop.backends.cpu.native.runtime import blas, dispatch
from hotloop.backends.cpu.native.runtime.cores import usable_cores
from hotloop.backends.cpu.native.runtime.turns import Turns
from hotloop.backends.cpu.native.target import host

MOST_THREADS = 64
_ROUNDS_OF_WARMING_UP = 10

_turns = Turns()


def count_threads() -> int:
    """Those that a program is divided among if it is compiled now."""
    return min(_turns.run(blas.threads) or MOST_THREADS, usable_cores(), MOST_THREADS)


def leader_call(launches: int, count: int, first: int, stop: int, board: int = 0) -> list[int]:
    """The words of a call of `dispatch.leader`."""
    arguments = {"launches": launches, "count": count, "first": first, "stop": stop, "board": board}
    return _call(dispatch.leader(host().architecture), arguments)


def run(launches: int, count: int, first: int, stop: int, threads: int) -> None:
    """Runs a part of the list of launches at this address, on at most so many threads and without Python's lock."""

    def lead(allowed: int) -> None:
        is_held = blas.threads() in (1, None)  # not if another thread is within a limit of its own
        _team.lead(launches, count, first, stop, min(threads, allowed) if is_held else 1)

    def ran_in_turn() -> bool:
        if (allowed := blas.threads()) != 1:
            blas.on_one_thread(partial(lead, allowed or threads))
        return allowed != 1

    if not _turns.run(ran_in_turn):
        _enter(leader_call(launches, count, first, stop))


class _Team:
    """Each helper sleeps on a *bell*, which gets True for work and False to leave.

    That is a queue, since Ctrl-C can leave an `Event` locked.
    """

    def __init__(self) -> None:
        self._board = np.zeros((dispatch.SLOTS + MOST_THREADS, dispatch.WORDS_PER_LINE), np.int64)
        self._address = self._board.ctypes.data
        self._size = 1  # the leader included
        self._helpers: list[tuple[threading.Thread, SimpleQueue[bool]]] = []

    def lead(self, launches: int, count: int, first: int, stop: int, threads: int) -> None:
        self.gather(threads)
        try:
            self._board[dispatch.BUSY, 0] = threads > 1
            for _, bell in self._helpers[: threads - 1]:
                if bell.empty():
                    bell.put(True)
            _enter(leader_call(launches, count, first, stop, self._address if threads > 1 else 0))
        finally:
            self._board[dispatch.BUSY, 0] = 0

    def gather(self, threads: int) -> None:
        """BLAS is on one thread meanwhile. A team that is too small is replaced whole, so that all warm up together."""
        if self._size >= threads:
            return
        self.dismiss()
        start, ready = threading.Event(), threading.Semaphore(0)
        try:
            with suppress(RuntimeError):  # the system has no more threads, or Python is exiting. The leader does more.
                for number in range(threads - 1):
                    self._hire(number, start, ready)
            start.set()
            _warm_up_together()
            for _ in self._helpers:
                ready.acquire()
            self._size = threads
        except BaseException:  # such as Ctrl-C. A helper that came late would limit BLAS after the leader has freed it.
            start.set()
            self.dismiss()
            raise

    def dismiss(self) -> None:
        """Ends the helpers. The next list that needs them starts others."""
        self._size = 1
        for thread, bell in self._helpers:
            bell.put(False)
            thread.join()
        self._helpers.clear()

    def _hire(self, number: int, start: threading.Event, ready: threading.Semaphore) -> None:
        call = _call(dispatch.helper(host().architecture), {"board": self._address, "number": number})
        bell: SimpleQueue[bool] = SimpleQueue()

        def help_until_dismissed() -> None:
            try:
                blas.hold_to_one_thread()  # for good where that is a thread's own setting, or the leader undoes it
                start.wait()
                _warm_up_together()
            finally:
                ready.release()
            while bell.get():
                _enter(call)

        thread = threading.Thread(target=help_until_dismissed, name="hotloop helper", daemon=True)
        thread.start()
        self._helpers.append((thread, bell))


def _warm_up_together() -> None:
    """A new thread may share its maker's core for some milliseconds. This lasts until their calls overlap."""
    for _ in range(_ROUNDS_OF_WARMING_UP):
        blas.warm_up()


def _call(kernel: Kernel, arguments: Mapping[str, Argument]) -> list[Any]:
    return [_loaded(kernel).address, *kernel.arguments({**arguments, **_system_functions()})]


@cache
def _loaded(kernel: Kernel) -> toolchain.Loaded:
    return toolchain.load(kernel.source, host())


def _enter(call: list[int]) -> None:
    address, *arguments = call
    _function_at(address)((ctypes.c_int64 * len(arguments))(*arguments))


@cache
def _function_at(address: int) -> Callable[[Any], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)


@cache
def _system_functions() -> dict[str, int]:
    system = ctypes.CDLL(None)
    return {name: ctypes.cast(system[name], ctypes.c_void_p).value or 0 for name in ("sched_yield", "usleep")}


def _before_fork() -> None:
    """A child has no threads but the one that forked, so there must be none whose work or locks it would inherit."""
    _turns.begin()
    _team.dismiss()


_team = _Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_turns.forget_waiters)
    os.register_at_fork(before=_before_fork, after_in_parent=_turns.end, after_in_child=_turns.end)
