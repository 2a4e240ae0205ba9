"""A caller's options for how generation chooses tokens, checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import as_array, require_within
from hotloop.errors import InputError, require_integer, require_number

WIDEST_BEAM = 256


@dataclass(frozen=True)
class Search:
    """`Trainer.generate` explains the fields."""

    start_id: int | None
    end_ids: tuple[int, ...]
    beam: int = 1
    length_penalty: float = 1.0
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    return_scores: bool = False
    n_best: int = 1

    def __post_init__(self) -> None:
        if self.start_id is not None:
            require_integer("start_id", self.start_id, least=0)
        for end_id in self.end_ids:
            require_integer("end_id", end_id, least=0)
        require_integer("beam", self.beam)
        require_number("length_penalty", self.length_penalty, below=8)
        require_number("temperature", self.temperature, below=1e30)
        require_number("top_p", self.top_p, positive=True)
        if self.top_k is not None:
            require_integer("top_k", self.top_k)
        if self.top_p > 1 or self.beam > WIDEST_BEAM:
            raise InputError(f"top_p is at most 1 and beam at most {WIDEST_BEAM}, got {self.top_p} and {self.beam}.")
        require_integer("n_best", self.n_best)
        if self.n_best > self.beam:
            raise InputError(f"n_best is at most beam, which is {self.beam}, got {self.n_best}.")
        if self.temperature and self.beam > 1:
            raise InputError(f"Sampling (a temperature above 0) needs beam=1, got {self.beam}.")
        if self.filtered and not self.temperature:
            raise InputError("top_k and top_p apply to sampling. Give a temperature above 0, such as 1.")

    @property
    def filtered(self) -> bool:
        return self.top_k is not None or self.top_p < 1


def as_end_ids(given: Any) -> tuple[int, ...]:
    """From None, one id, or several."""
    if given is None:
        return ()
    return tuple(given) if isinstance(given, list | tuple | set | frozenset | range) or np.ndim(given) else (given,)


def as_transitions(given: Any, vocabulary: int) -> NDArray[np.int32]:
    """With none given, one state that allows every token."""
    if given is None:
        return np.zeros((1, vocabulary), np.int32)
    table = as_array(given, "transitions")
    if table.ndim != 2 or table.shape[1] != vocabulary or not len(table) or table.dtype.kind not in "iu":
        raise InputError(
            f"transitions must be integers of shape (states, {vocabulary}), got {table.dtype} {table.shape}."
        )
    require_within(table, "transitions", f"states from 0 to {len(table) - 1}, or -1", -1, len(table) - 1)
    return table.astype(np.int32, copy=False)
