"""Learning-rate schedules, as ops, so that they run on the device inside the replayed step."""

import math
from collections.abc import Callable

from hotloop import ops
from hotloop.ops import Tensor


def _progress(step: Tensor, warmup: Tensor, total: Tensor) -> Tensor:
    """0 at the first step after the warm-up, and 1 just after the last step."""
    return ops.minimum((step - 1 - warmup) / ops.maximum(total - warmup, 1), 1)


SCHEDULES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor | float]] = {
    "constant": lambda step, warmup, total: 1.0,
    "linear": lambda step, warmup, total: 1 - _progress(step, warmup, total),
    "cosine": lambda step, warmup, total: 0.5 + 0.5 * ops.cos(math.pi * _progress(step, warmup, total)),
    "inverse_sqrt": lambda step, warmup, total: ops.sqrt(ops.maximum(warmup, 1) / step),
}


def rate_factor(schedule: str, step: Tensor, warmup: Tensor, total: Tensor) -> Tensor:
    """The share of the peak rate at `step`, counted from 1: a straight rise over the warm-up, then the schedule."""
    return ops.where(step <= warmup, step / ops.maximum(warmup, 1), SCHEDULES[schedule](step, warmup, total))
