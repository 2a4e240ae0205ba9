"""Taking turns among Python's threads."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Turns:
    """A lock that its holder may take again, and that goes to whoever waits.

    A plain lock would not: a thread that asks again at once has it back before any other has woken.
    """

    def __init__(self) -> None:
        self._held, self._next = threading.Lock(), threading.Lock()
        self._holder: int | None = None

    @contextmanager
    def taken(self) -> Iterator[None]:
        if self._holder == threading.get_ident():
            yield
            return
        with ExitStack() as stack:
            with self._next:
                stack.enter_context(self._held)
            try:
                self._holder = threading.get_ident()
                yield
            finally:
                self._holder = None

    def forget_waiters(self) -> None:
        """For the child of a fork, which has none of the other threads."""
        self._next = threading.Lock()
