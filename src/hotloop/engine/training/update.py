"""The optimizer on the device: its state, its settings, and the graphs that apply each group's rule."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from hotloop import ops
from hotloop.engine.network import Network
from hotloop.engine.parameters import Segment
from hotloop.engine.training.counters import BATCHES, TARGETS, UPDATES
from hotloop.errors import InputError, require_integer, require_number
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.memory import assign, buffer, name_of
from hotloop.ops.oracle import evaluate
from hotloop.ops.reductions import column_sum
from hotloop.ops.tensor import constant, real
from hotloop.optim import Optimizer

# Between steps the parameters are the moving average, so that all that reads them gets it, and this family has the
# weights that are trained. During steps the two change places.
SPARE = "spare"


@dataclass(frozen=True)
class Cadence:
    """accumulate: the batches for each update. average: the decay of the weights' moving average, if one is kept."""

    accumulate: int = 1
    average: float | None = None

    def __post_init__(self) -> None:
        require_integer("accumulate", self.accumulate)
        object.__setattr__(self, "accumulate", int(self.accumulate))
        if self.average is not None:
            require_number("average", self.average, positive=True, below=1)
            object.__setattr__(self, "average", float(self.average))


class Update:
    """`optimizer` may be replaced by one with other settings, but not with other rules."""

    def __init__(self, network: Network, optimizer: Optimizer, cadence: Cadence) -> None:
        self._network, self.optimizer, self.cadence = network, optimizer, cadence
        self.counter = UPDATES if cadence.accumulate > 1 else BATCHES
        store, backend = network.store, network.backend
        if not store.trained:
            raise InputError("There is nothing to train: each parameter is frozen, or gets no gradient.")
        rules = self._rules()
        self.slots = list(dict.fromkeys(f"optimizer:{slot}" for _, rule in rules for slot in rule.slots))
        store.allocate("gradient", store.trained)
        for family in self.slots:
            store.allocate(family, [x for x, rule in rules if family.removeprefix("optimizer:") in rule.slots])
        for segment in store.trained:
            network.buffers[segment.own("penalized")] = backend.adopt(segment.row_flags(self._is_matrix))
            network.buffers[segment.own("summed")] = backend.zeros((segment.rows.size, 1), np.float32)
        for name in ("loss", "gradient_scale"):
            network.buffers[name] = backend.zeros((1, 1), np.float32)
        for counter in (BATCHES, UPDATES, TARGETS):
            for each in (counter.now, counter.next):
                network.buffers[name_of(each)] = backend.zeros((1, 1), np.int32)
        if cadence.average:
            store.allocate(SPARE, store.trained)
            store.write(store.read(), SPARE)

    @property
    def state(self) -> dict[str, str]:
        """The families that a checkpoint needs besides the parameters, by their names there."""
        slots = {family.replace(":", "/", 1): family for family in self.slots}
        return slots | ({"unaveraged": SPARE} if self.cadence.average else {})

    def settings(self, planned_updates: int) -> dict[str, float]:
        return {x.own(name): n for x, rule in self._rules() for name, n in rule.settings(planned_updates).items()}

    def graphs(self) -> list[list[Tensor]]:
        """They update the parameters and all that goes with them, and clear the gradients that are summed into.

        Rules that work element by element run on flat segments, in the first graph. The others have products, which
        would make a backend keep flat values in bf16, so they get a second one.
        """
        store = self._network.store
        scale = self._gradient_scale()
        flat: list[Tensor] = []
        whole: list[Tensor] = []
        for segment, rule in self._rules():
            settings = {name: buffer(segment.own(name)) for name in rule.settings(0)}
            if _works_on_flat_buffers(rule):
                penalized, summed = (buffer(segment.own(name), segment.rows) for name in ("penalized", "summed"))
                flat += self._apply(rule, segment.flat, scale, penalized, settings)
                flat.append(assign(segment.flat("gradient"), real(0.0), where=summed > 0))
                continue
            for name in segment.heights:
                penalized = real(float(self._is_matrix(name)))
                whole += self._apply(rule, partial(store.matrix, name), buffer("gradient_scale"), penalized, settings)
                whole.append(assign(store.matrix(name, "gradient"), real(0.0)))
        if whole:
            flat.append(assign(buffer("gradient_scale"), scale))
        flat.append(BATCHES.advance())
        if self.cadence.accumulate > 1:
            flat += [UPDATES.advance(), assign(TARGETS.now, constant(0, DType.INT))]
        return [flat, whole] if whole else [flat]

    def exchange_graph(self) -> list[Tensor]:
        """Makes the parameters and the spare weights change places."""
        roots = []
        for segment in self._network.store.trained:
            parameters, spare = segment.flat("parameter"), segment.flat(SPARE)
            roots += [assign(parameters, spare), assign(spare, parameters), *self._mirrored(segment.flat, spare)]
        return roots

    def _rules(self) -> list[tuple[Segment, Optimizer]]:
        network = self._network
        return [(x, group.rule(self.optimizer)) for x, group in zip(network.store.trained, network.groups, strict=True)]

    def _is_matrix(self, name: str) -> bool:
        return len(self._network.store.parameters[name].shape) == 2

    def _gradient_scale(self) -> Tensor:
        """What takes the summed gradient to that of the mean loss, clipped by its norm over all groups."""
        scale = 1 / real(ops.maximum(TARGETS.next, 1)) if self.cadence.accumulate > 1 else real(1.0)
        if self.optimizer.clip_norm is None:
            return scale
        gradients = [segment.flat("gradient") for segment in self._network.store.trained]
        norm = ops.sqrt(reduce(add, (column_sum(ops.row_sum(x * x)) for x in gradients))) * scale
        return ops.minimum(buffer("clip_norm") / (norm + 1e-6), 1) * scale

    def _apply(
        self,
        rule: Optimizer,
        view: Callable[..., Tensor],
        scale: Tensor,
        penalized: Tensor,
        settings: Mapping[str, Tensor],
    ) -> list[Tensor]:
        """`view(family)` gives a flat segment or one matrix."""
        slots = [view(f"optimizer:{slot}") for slot in rule.slots]
        step = real(self.counter.next)
        updated, state = rule.update(view("parameter"), view("gradient") * scale, slots, step, penalized, settings)
        roots = [assign(view("parameter"), updated), *map(assign, slots, state), *self._mirrored(view, updated)]
        if decay := self.cadence.average:
            # As in Adam, the weights of the steps so far add up to 1, so the first parameters leave no trace.
            share = (decay - 1) / ops.expm1(step * math.log(decay))
            roots.append(assign(view(SPARE), view(SPARE) + (updated - view(SPARE)) * share))
        return roots

    def _mirrored(self, view: Callable[..., Tensor], parameters: Tensor) -> list[Tensor]:
        return [assign(view("mirror", DType.BF16), parameters)] if "mirror" in self._network.store.families else []


def _works_on_flat_buffers(rule: Optimizer) -> bool:
    """Their padding must stay zero, so a rule that moves with no gradient gets one matrix at a time too."""
    if rule.whole_matrices:
        return False
    zero, one = real(0.0), real(1.0)
    settings = dict.fromkeys(rule.settings(0), one)
    padding, state = zero, [zero] * len(rule.slots)
    for step in (1.0, 2.0, 3.0):
        padding, state = rule.update(padding, zero, state, real(step), one, settings)
    with np.errstate(all="ignore"):
        return not evaluate([padding], {})[0].any()
