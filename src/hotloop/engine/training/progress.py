"""The records of an epoch and of a run, and progress on standard error."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from hotloop.distributed import world
from hotloop.messages import is_terminal, show

_ERASE_LINE = "\r\x1b[K"


@dataclass(frozen=True)
class Epoch:
    """One pass over the data: its number from 1, the mean loss of its rows as they were met, and examples a second.

    validation_loss: after the epoch, if the run has validation data.
    validation_score: likewise, if an estimator's `scoring` chooses the epoch.
    """

    epoch: int
    loss: float
    seconds: float
    rate: float
    validation_loss: ClassVar[float | None] = None  # no field, since programs unpack the four
    validation_score: ClassVar[float | None] = None

    def validated(self, loss: float, score: float | None = None) -> "Epoch":
        copy = replace(self)
        object.__setattr__(copy, "validation_loss", loss)
        object.__setattr__(copy, "validation_score", score)
        return copy


@dataclass
class Run:
    """How far one `fit` has come, in this process or in those whose checkpoints it resumes."""

    epochs: int  # as planned
    first_step: int  # the trainer's count of updates when it began
    history: list[Epoch] = field(default_factory=list)
    done: int = 0  # the steps, summed loss and seconds of the epoch in hand
    loss: float = 0.0
    seconds: float = 0.0

    @property
    def latest_epoch(self) -> int:
        """The number of the epoch in hand or, between two, of the one that has just ended."""
        return len(self.history) + 1 if self.done else len(self.history)

    @property
    def place(self) -> str:
        """Such as "in epoch 3 of 10"."""
        return f"{'in' if self.done else 'after'} epoch {self.latest_epoch} of {self.epochs}"


def report(line: str) -> None:
    if world().rank == 0:
        show(_ERASE_LINE + line if is_terminal() else line)


class Progress:
    """A line for each epoch. On a terminal, the line of the epoch in hand is rewritten as it advances."""

    def __init__(self, epochs: int, enabled: bool) -> None:
        self._epochs = epochs
        self._enabled = enabled and world().rank == 0
        self._live = self._enabled and is_terminal()

    def during(self, state: Epoch, share: float) -> None:
        if self._live:
            self._show(state, f"{share:.0%}", end="")

    def after(self, state: Epoch, share: float = 1.0) -> None:
        if self._enabled:
            self._show(state, f"{state.seconds:.3g} s" + (f", stopped at {share:.0%}" if share < 1 else ""), end="\n")

    def _show(self, state: Epoch, tail: str, end: str) -> None:
        line = f"epoch {state.epoch}/{self._epochs}  loss {state.loss:.4f}  {state.rate:,.0f} samples/s  {tail}"
        show(_ERASE_LINE + line if self._live else line, end)
