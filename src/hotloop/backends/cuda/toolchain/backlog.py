"""Work that goes on in the background, in the order in which it was asked for."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager


class Backlog:
    _futures: dict[Hashable, Future[bytes]]

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def start(self, key: Hashable, work: Callable[[], bytes]) -> Future[bytes]:
        """If work of this key is waiting or running, that serves."""
        with self._lock:
            self._futures = {each: future for each, future in self._futures.items() if not future.done()}
            if key not in self._futures:
                self._futures[key] = self._pool.submit(work)
            return self._futures[key]

    @contextmanager
    def dropped_by_ctrl_c(self) -> Iterator[None]:
        """Cancels the work that has not begun, for which the interpreter would wait at its exit."""
        try:
            yield
        except KeyboardInterrupt:
            for future in list(self._futures.values()):
                future.cancel()
            raise

    def _forget(self) -> None:
        self._pool, self._lock = ThreadPoolExecutor(self._threads), threading.Lock()
        self._futures = {}
