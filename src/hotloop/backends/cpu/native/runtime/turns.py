"""Taking turns among Python's threads."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Result = TypeVar("Result")


class Turns:
    """A lock that its holder may take again, and that goes to whoever waits.

    A plain lock would not: a thread that asks again at once has it back before any other has woken.
    """

    def __init__(self) -> None:
        self._held: Any = threading.RLock()
        self._next = threading.Lock()

    def run(self, work: Callable[[], Result]) -> Result:
        """Does the work in a turn, which ends wherever Ctrl-C comes.

        Ctrl-C can strike as any function in Python starts, such as a context manager's, so none precedes the release.
        """
        try:
            self.begin()
            return work()
        finally:
            try:  # noqa: SIM105
                self._held.release()
            except RuntimeError:  # the wait was interrupted
                pass

    def begin(self) -> None:
        with nullcontext() if self._held._is_owned() else self._next:
            self._held.acquire()

    def end(self) -> None:
        self._held.release()

    def forget_waiters(self) -> None:
        """For the child of a fork, which has none of the other threads."""
        self._next = threading.Lock()
