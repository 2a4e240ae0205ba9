"""What happens between runs of steps: the decisions to stop, and when to save."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hotloop.distributed import ProcessGroup
from hotloop.engine.training.progress import Epoch, Run, report
from hotloop.errors import InputError, require_number
from hotloop.storage.temporary import ENDING_SIGNALS

_SECONDS_BETWEEN_SAVES = 60.0  # within an epoch
_TRAINING_PER_SAVE = 10.0  # a save waits until training has taken so many times as long as the last one did


def require_callback(on_epoch: object) -> None:
    if on_epoch is not None and not callable(on_epoch):
        raise InputError(f"on_epoch must be a function of an epoch's record, got {on_epoch!r}.")


class Supervisor:
    """Every decision is the same on all ranks."""

    def __init__(
        self,
        group: ProcessGroup,
        on_epoch: Callable[[Epoch], object] | None,
        max_seconds: float | None,
        target_loss: float | None,
    ) -> None:
        require_callback(on_epoch)
        if max_seconds is not None:
            require_number("max_seconds", max_seconds, positive=True)
        if target_loss is not None:
            require_number("target_loss", target_loss)
        self._group, self.on_epoch, self._target_loss = group, on_epoch, target_loss
        self._saved_at = time.perf_counter()
        self._save_seconds = 0.0  # how long the latest save took
        self._deadline = self._saved_at + (max_seconds or math.inf)
        self._save: Callable[[Run, bool], None] | None = None
        self._path = ""
        self._signal = 0  # the number of one that has been put off
        self._handlers: dict[int, Any] = {}

    def keep_checkpoint(self, path: str, save: Callable[[Run, bool], None]) -> None:
        """`save` takes the run, and whether `fit` is about to return it."""
        self._path, self._save = path, save

    def is_complete(self, run: Run) -> bool:
        reached = self._target_loss is not None and any(x.loss <= self._target_loss for x in run.history[-1:])
        return reached or len(run.history) >= run.epochs

    def within_epoch(self, run: Run) -> bool:
        """Whether to stop here."""
        return self._decide(run, stop=False, least_seconds=_SECONDS_BETWEEN_SAVES)

    def after_epoch(self, run: Run) -> bool:
        asked = self.on_epoch is not None and bool(self.on_epoch(run.history[-1]))
        return self._decide(run, stop=asked or self.is_complete(run), least_seconds=0.0)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Puts signals off until the next decision, if there is a checkpoint to save. A second Ctrl-C acts at once."""
        if self._save is not None and threading.current_thread() is threading.main_thread():
            for number in ENDING_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)
        try:
            yield
        finally:
            for caught, handler in self._handlers.items():
                signal.signal(caught, handler)
        if self._signal:  # it came during the last save
            self._exit(self._signal)

    def _note(self, number: int, frame: object) -> None:
        if self._signal == number == signal.SIGINT and self._group.size == 1:  # launchers may deliver a signal twice
            raise KeyboardInterrupt
        self._signal = number

    def _decide(self, run: Run, stop: bool, least_seconds: float) -> bool:
        now = time.perf_counter()
        due = now - self._saved_at >= max(least_seconds, _TRAINING_PER_SAVE * self._save_seconds)
        votes = self._group.all_gather((stop or now >= self._deadline, self._signal, due))
        stops, signals, dues = zip(*votes, strict=True)
        stop = any(stops)
        number = max(signals)
        if self._save is not None and (stop or number or dues[0]):
            began = time.perf_counter()
            self._save(run, stop and not number)
            self._saved_at = time.perf_counter()
            self._save_seconds = self._saved_at - began
        if number:
            report(f"Interrupted {run.place}. The run is saved in {self._path}, and can be resumed.")
            self._exit(number)
        return stop

    def _exit(self, number: int) -> None:
        """Does what the signal would have done, except that SIGTERM and SIGHUP let Python clean up."""
        if callable(handler := self._handlers.get(number)):
            handler(number, None)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
