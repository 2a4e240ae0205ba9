"""The moving average of the weights.

Between steps the parameters are the average, so that all that reads them gets it, and the family `SPARE` has the
weights that are trained. During steps the two change places. Sparse tables are too large for that: see `weights.py`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hotloop import ops
from hotloop.engine.parameters import ParameterStore
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.constants import for_each_member
from hotloop.ops.memory import assign
from hotloop.ops.tensor import real

SPARE = "spare"


@dataclass(frozen=True)
class Average:
    """decay: in a pack there is one for each member, and with 0 the average is the weights."""

    decay: float | tuple[float, ...]

    def moved(self, average: Tensor, weights: Tensor, step: Tensor) -> Tensor:
        """As in Adam, the shares of the steps so far add up to 1, so the first parameters leave no trace."""
        share = self._of_decay(lambda decay: decay - 1) / ops.expm1(step * self._log_decay)
        return average + (weights - average) * share

    def after_resting(self, average: Tensor, weights: Tensor, since: Tensor, until: Tensor) -> Tensor:
        """`moved` for each update after `since` and up to `until`, with weights that stay the same."""
        log_decay = self._log_decay
        filled_then, filled_now = (ops.expm1(real(count) * log_decay) for count in (since, until))
        kept = ops.exp(real(until - since) * log_decay) * filled_then / filled_now
        return ops.where(until > since, weights + (average - weights) * kept, average)

    @property
    def _log_decay(self) -> Tensor:
        return self._of_decay(lambda decay: math.log(decay or 1e-30))

    def _of_decay(self, function: Callable[[float], float]) -> Tensor:
        decay = self.decay
        return for_each_member(list(map(function, decay))) if isinstance(decay, tuple) else real(function(decay))


def exchange_graph(store: ParameterStore) -> list[Tensor]:
    """Makes the parameters and the spare weights change places. It is empty if there is nothing to exchange."""
    roots = []
    for segment in store.trained:
        if segment.sparse or SPARE not in store.families:
            continue
        parameters, spare = segment.flat("parameter"), segment.flat(SPARE)
        roots += [assign(parameters, spare), assign(spare, parameters)]
        if "mirror" in store.families:
            roots.append(assign(segment.flat("mirror", DType.BF16), spare))
    return roots
