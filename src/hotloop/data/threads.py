"""Spreading the host's work over the cores: NumPy's on large arrays, and what a device will need next."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

_MOST_THREADS = 16  # memory is the limit beyond this
_LEAST_ELEMENTS = 1 << 19  # fewer take no longer than starting the threads
_AHEAD = 2  # so that one item's Python can run beside the other's native code

T = TypeVar("T")
R = TypeVar("R")


def in_threads(work: Callable[[T], R], items: Sequence[T], elements: int) -> list[R]:
    """`work` of each item, in order. `elements` is about how many numbers they come to together."""
    if elements < _LEAST_ELEMENTS or len(items) < 2 or _is_exiting():
        return list(map(work, items))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(work, items))


def ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`work` of each item, in order. While the caller uses one result, other threads make the next few."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or _is_exiting():
        yield from map(work, chain(first, items))
        return
    with ThreadPoolExecutor(_AHEAD) as pool:
        started: deque[Future[R]] = deque()
        for item in chain(first, items):
            started.append(pool.submit(work, item))
            if len(started) > _AHEAD:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def _is_exiting() -> bool:
    """As when an atexit handler saves: pools then refuse work."""
    return not threading.main_thread().is_alive()
