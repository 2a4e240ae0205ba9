"""Each epoch's record, and progress on standard error."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    """One pass over the data: its number from 1, the mean loss of its rows as they were met, and examples a second."""

    epoch: int
    loss: float
    seconds: float
    rate: float


class Progress:
    """A line for each epoch. On a terminal, the line of the epoch in hand is rewritten as it advances."""

    def __init__(self, epochs: int, enabled: bool) -> None:
        self._epochs, self._enabled = epochs, enabled
        self._live = enabled and sys.stderr.isatty()

    def during(self, state: Epoch, share: float) -> None:
        if self._live:
            self._show(state, f"{share:.0%}", end="")

    def after(self, state: Epoch) -> None:
        if self._enabled:
            self._show(state, f"{state.seconds:.3g} s", end="\n")

    def _show(self, state: Epoch, tail: str, end: str) -> None:
        line = f"epoch {state.epoch}/{self._epochs}  loss {state.loss:.4f}  {state.rate:,.0f} samples/s  {tail}"
        print(("\r\x1b[K" if self._live else "") + line, end=end, file=sys.stderr, flush=True)
