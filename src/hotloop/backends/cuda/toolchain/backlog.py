"""Work that goes on in the background, in the order in which it was asked for.

A `ThreadPoolExecutor` would make the interpreter finish all of it before it exits. Here the exit waits only for the
work that has begun.
"""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager


class Backlog:
    _futures: dict[Hashable, Future[bytes]]

    def __init__(self, threads: int) -> None:
        self._most_threads = threads
        self._forget()
        atexit.register(self._close)
        os.register_at_fork(after_in_child=self._forget)

    def start(self, key: Hashable, work: Callable[[], bytes]) -> Future[bytes]:
        """If work of this key is waiting or running, that serves."""
        with self._lock:
            self._futures = {each: future for each, future in self._futures.items() if not future.done()}
            if key not in self._futures:
                if self._threads < self._most_threads:
                    threading.Thread(target=self._work, daemon=True).start()
                    self._threads += 1
                future = self._futures[key] = Future()
                self._waiting.append((future, work))
            return self._futures[key]

    @contextmanager
    def dropped_by_ctrl_c(self) -> Iterator[None]:
        """Cancels the work that has not begun, so that none that is asked for afterwards waits behind it."""
        try:
            yield
        except KeyboardInterrupt:
            self._drop()
            raise

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                future, work = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)

    def _drop(self) -> list[Future[bytes]]:
        """Returns the work that had begun."""
        with self._lock:
            return [future for future in self._futures.values() if not future.cancel()]

    def _close(self) -> None:
        wait(self._drop())

    def _forget(self) -> None:
        self._waiting: deque[tuple[Future[bytes], Callable[[], bytes]]] = deque()
        self._futures, self._threads, self._lock = {}, 0, threading.Lock()
