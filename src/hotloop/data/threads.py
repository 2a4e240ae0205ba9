"""Spreading NumPy's work on large host arrays over the cores."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_MOST_THREADS = 16  # memory is the limit beyond this
_LEAST_ELEMENTS = 1 << 19  # fewer take no longer than starting the threads

T = TypeVar("T")
R = TypeVar("R")


def in_threads(work: Callable[[T], R], items: Sequence[T], elements: int) -> list[R]:
    """`work` of each item, in order. `elements` is about how many numbers they come to together."""
    is_exiting = not threading.main_thread().is_alive()  # as when an atexit handler saves: pools then refuse work
    if elements < _LEAST_ELEMENTS or len(items) < 2 or is_exiting:
        return list(map(work, items))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(work, items))
