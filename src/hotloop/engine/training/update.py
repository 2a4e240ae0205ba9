"""The optimizer on the device: its state, its settings, and the graphs that apply each group's rule."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, groupby
from operator import add
from typing import Any, NamedTuple

import numpy as np

from hotloop import ops
from hotloop.backends.protocol import Graph, Program
from hotloop.engine.network import Network
from hotloop.engine.pack.settings import scaled
from hotloop.engine.parameters import Segment
from hotloop.engine.training.average import SPARE, Average
from hotloop.engine.training.counters import BATCHES, TARGETS, UPDATES
from hotloop.engine.training.sparse import SparseGradient
from hotloop.engine.training.weights import Arrays, Weights
from hotloop.errors import InputError, require_integer
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.ops.memory import assign, buffer, name_of
from hotloop.ops.oracle import evaluate
from hotloop.ops.reductions import column_sum
from hotloop.ops.tensor import constant, real
from hotloop.optim import Optimizer

# The elements of a stack, which bound its temporaries. A GPU's launch on one small matrix would leave most of it idle.
_LARGEST_STACK = {"cpu": 0, "cuda": 1 << 23}
_MOST_AT_ONCE = {"cpu": 1, "cuda": 4}  # graphs for the matrices that are in no stack. Each has its own temporaries


class Part(NamedTuple):
    """A graph of the update. With a `stack` of matrices, it is that of the first, and runs for each as for a member.

    apart: it touches only matrices of its own, so it may run beside others that do.
    """

    roots: list[Tensor]
    stack: Sequence[str] = ()
    apart: bool = False

    @property
    def graph(self) -> Graph:
        return Graph(self.roots, len(self.stack) or None)

    def compile(self, network: Network) -> Program:
        if not self.stack:
            return network.backend.compile(self.roots, network.buffers)
        buffers = network.buffers | network.store.stacked(self.stack)
        return network.backend.with_members(len(self.stack)).compile(self.roots, buffers)


@dataclass(frozen=True)
class Cadence:
    """accumulate: the batches for each update. average: the decay of the weights' moving average, if one is kept."""

    accumulate: int = 1
    average: float | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        require_integer("accumulate", self.accumulate)
        object.__setattr__(self, "accumulate", int(self.accumulate))


class Update:
    """`optimizer` may be replaced by one with other settings, but not with other rules.

    of_members: in a pack, the optimizers from which each member's settings come.
    """

    def __init__(
        self, network: Network, optimizer: Optimizer, cadence: Cadence, of_members: Sequence[Optimizer] = ()
    ) -> None:
        self._network, self.optimizer, self.cadence, self._of_members = network, optimizer, cadence, of_members
        self._latest_settings: tuple[object, dict[str, Any]] = None, {}
        self.counter = UPDATES if cadence.accumulate > 1 else BATCHES
        store, backend = network.store, network.backend
        if not store.trained:
            raise InputError("There is nothing to train: each parameter is frozen, or gets no gradient.")
        rules = self._rules()
        self.slots = list(dict.fromkeys(f"optimizer:{slot}" for _, rule in rules for slot in rule.slots))
        self.dense = [segment for segment in store.trained if not segment.sparse]
        store.allocate("gradient", self.dense)
        for family in self.slots:
            store.allocate(family, [x for x, rule in rules if family.removeprefix("optimizer:") in rule.slots])
        for segment in self.dense:
            network.buffers[segment.own("penalized")] = backend.adopt(segment.row_flags(self._is_matrix))
            network.buffers[segment.own("summed")] = backend.zeros((segment.rows.size, 1), np.float32)
        for name in ("loss", "gradient_scale"):
            network.buffers[name] = network.new_scalar(np.float32)
        for counter in (BATCHES, UPDATES, TARGETS):
            for each in (counter.now, counter.next):
                network.buffers[name_of(each)] = network.new_scalar(np.int32)
        self._average = Average(cadence.average) if cadence.average else None
        self.weights = Weights(network, self._average)
        self._saved_slots = {family.replace(":", "/", 1): family for family in self.slots}  # by their names in a file

    def state_shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        """Those of `read_state`."""
        store = self._network.store
        return self.weights.state_shapes() | {group: store.shapes(x) for group, x in self._saved_slots.items()}

    def read_state(self) -> dict[str, Arrays]:
        """The groups of arrays that a checkpoint holds."""
        store = self._network.store
        return self.weights.read_state() | {group: store.read(x) for group, x in self._saved_slots.items()}

    def write_state(self, state: Mapping[str, Arrays]) -> None:
        self.weights.write_state(state)
        for group, family in self._saved_slots.items():
            self._network.store.write(state[group], family)

    def settings(self, planned_updates: int) -> dict[str, Any]:
        """A number for each, or in a pack a list of them."""

        def of(optimizer: Optimizer) -> dict[str, float]:
            rules = self._rules(optimizer)
            return {x.own(name): float(n) for x, rule in rules for name, n in rule.settings(planned_updates).items()}

        if not self._of_members:
            return of(self.optimizer)
        if self._latest_settings[0] != (key := (self.optimizer, planned_updates)):  # it is asked in every epoch
            each = list(map(of, scaled(self._of_members, self.optimizer)))
            self._latest_settings = key, {name: [own[name] for own in each] for name in each[0]}
        return self._latest_settings[1]

    def parts(self, sparse: Sequence[SparseGradient], overwritten: Container[str]) -> list[Part]:
        """They update the parameters and all that goes with them, and clear the gradients that are not `overwritten`.

        Rules that work element by element run on flat segments, in the first graph. The others have products, which
        would make a backend keep flat values in bf16, so they get others, one for each stack. Sparse tables get the
        last, where the gradient's norm is known, so that one kernel reads their rows, updates and writes them.
        """
        scale = self._gradient_scale(sparse)
        flat: list[Tensor] = []
        singles: list[list[Tensor]] = []
        stacks: list[Part] = []
        for segment, rule in self._rules():
            if segment.sparse:
                continue
            if _works_on_flat_buffers(rule):
                penalized, summed = (buffer(segment.own(name), segment.rows) for name in ("penalized", "summed"))
                flat += self._apply_to_all(segment, rule, segment.flat, scale, penalized)
                flat.append(assign(segment.flat("gradient"), real(0.0), where=summed > 0))
                continue
            for names in self._stacks(segment, overwritten):
                roots = self._apply_to_matrix(segment, rule, names[0], overwritten)
                if len(names) > 1:
                    stacks.append(Part(roots, names, apart=True))
                else:
                    singles.append(roots)
        touched = [root for gradient in sparse for root in self._apply_to_touched_rows(gradient)]
        flat += [root for gradient in sparse for root in self.weights.before_update(gradient, self.counter.next)]
        if singles or stacks or touched:
            flat.append(assign(buffer("gradient_scale"), scale))
        flat.append(BATCHES.advance())
        if self.cadence.accumulate > 1:
            flat += [UPDATES.advance(), assign(TARGETS.now, constant(0, DType.INT))]
        elif sparse:  # predictions read it, and they have a count of batches of their own
            flat.append(assign(UPDATES.now, BATCHES.next))
        most = _MOST_AT_ONCE[self._network.backend.device]
        whole = [Part(list(chain(*singles[first::most])), apart=True) for first in range(most)]
        return [part for part in (Part(flat), *stacks, *whole, Part(touched)) if part.roots]

    def _stacks(self, segment: Segment, overwritten: Container[str]) -> Iterator[list[str]]:
        """Runs of neighbours that have the same update. A pack's matrices are stacks already."""
        backend, stored = self._network.backend, self._network.store.stored
        largest = 0 if backend.member_axis else _LARGEST_STACK[backend.device]

        def kind(name: str) -> tuple[tuple[int, int], bool, bool]:
            return stored[name].shape, self._is_matrix(name), f"gradient/{name}" in overwritten

        for (shape, *_), run in groupby(segment.heights, kind):
            names, most = list(run), max(1, largest // math.prod(shape))
            yield from (names[start : start + most] for start in range(0, len(names), most))

    def _apply_to_matrix(
        self, segment: Segment, rule: Optimizer, name: str, overwritten: Container[str]
    ) -> list[Tensor]:
        view = partial(self._network.store.matrix, name)
        roots = self._apply_to_all(segment, rule, view, buffer("gradient_scale"), real(float(self._is_matrix(name))))
        return roots if name_of(view("gradient")) in overwritten else [*roots, assign(view("gradient"), real(0.0))]

    def _rules(self, optimizer: Optimizer | None = None) -> list[tuple[Segment, Optimizer]]:
        network, chosen = self._network, optimizer or self.optimizer
        return [(x, group.rule(chosen)) for x, group in zip(network.store.trained, network.groups, strict=True)]

    def _is_matrix(self, name: str) -> bool:
        return len(self._network.store.parameters[name].shape) == 2

    def _gradient_scale(self, sparse: Sequence[SparseGradient]) -> Tensor:
        """What takes the summed gradient to that of the mean loss, clipped by its norm over all groups."""
        scale = 1 / real(ops.maximum(TARGETS.next, 1)) if self.cadence.accumulate > 1 else real(1.0)
        if self.optimizer.clip_norm is None:
            return scale
        gradients = [segment.flat("gradient") for segment in self.dense] + [x.summed for x in sparse]
        norm = ops.sqrt(reduce(add, (column_sum(ops.row_sum(x * x)) for x in gradients))) * scale
        return ops.minimum(buffer("clip_norm") / (norm + 1e-6), 1) * scale

    def _apply_to_all(
        self, segment: Segment, rule: Optimizer, view: Callable[..., Tensor], scale: Tensor, penalized: Tensor
    ) -> list[Tensor]:
        """`view(family)` gives a flat segment or one matrix."""
        following = self._following(segment, rule, view, view("gradient") * scale, penalized)
        roots = [assign(view(family), x) for family, x in following.items()]
        if "mirror" in self._network.store.families:
            roots.append(assign(view("mirror", DType.BF16), following["parameter"]))
        return roots

    def _apply_to_touched_rows(self, gradient: SparseGradient) -> list[Tensor]:
        segment, rule = next((x, rule) for x, rule in self._rules() if gradient.name in x.heights)
        matrix = partial(self._network.store.matrix, gradient.name)
        summed = gradient.summed * buffer("gradient_scale")
        following = self._following(segment, rule, lambda x: gradient.rows_of(matrix(x)), summed, real(1.0))
        roots = [gradient.assign(matrix(family), x) for family, x in following.items()]
        return roots + self.weights.stamp(gradient, self.counter.next) + gradient.empty()

    def _following(
        self, segment: Segment, rule: Optimizer, read: Callable[[str], Tensor], gradient: Tensor, penalized: Tensor
    ) -> dict[str, Tensor]:
        """What each family holds after the update, in the place from which `read(family)` takes it."""
        settings = {name: buffer(segment.own(name)) for name in rule.settings(0)}
        slots = [f"optimizer:{slot}" for slot in rule.slots]
        step = real(self.counter.next)
        updated, state = rule.update(read("parameter"), gradient, list(map(read, slots)), step, penalized, settings)
        following = {"parameter": updated, **dict(zip(slots, state, strict=True))}
        if self._average:
            following[SPARE] = self._average.moved(read(SPARE), updated, step)
        return following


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
