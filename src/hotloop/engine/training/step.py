"""One training step: the graph of a batch's gradient, compiled together with those of the update."""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.protocol import Array, GradientSum, Graphs, Memory, Program
from hotloop.compiler.cost import work_of
from hotloop.compiler.differentiate import differentiate
from hotloop.distributed import world
from hotloop.engine.feeds.batch import Batch
from hotloop.engine.network import Network
from hotloop.engine.signature import Returned
from hotloop.engine.training.counters import BATCHES, TARGETS, UPDATES
from hotloop.engine.training.sparse import with_sparse_gradients, without_dead_rows
from hotloop.engine.training.update import Update
from hotloop.ops import Tensor, maximum
from hotloop.ops.memory import add_to, buffer, name_of
from hotloop.ops.tensor import real


def gradient_graph(network: Network, batch: Batch, accumulates: bool) -> list[Tensor]:
    """Adds the batch's summed loss to the buffer `loss`, and the gradient of its mean to the gradient buffers.

    accumulates: adds the gradient of the sum instead. The update divides it by the targets of all its batches.
    """

    def finish(returned: Returned) -> list[Tensor]:
        total = batch.total_loss(returned)
        return [total, total if accumulates else total * (1 / real(maximum(batch.count, 1)))]

    total, objective = network.trace(batch.inputs, batch.live, finish, training=True)
    report = add_to(buffer("loss"), total)
    store = network.store
    names = {store.stored[name]: name for group in network.groups for name in group.names}
    terms = [
        (leaf, without_dead_rows(term, batch.live) if store.parameters[names[leaf]].sparse else term)
        for leaf, term in differentiate(objective, names)
    ]
    uses = Counter(leaf for leaf, _ in terms)
    stores = [
        add_to(store.matrix(names[leaf], "gradient"), term, alone=uses[leaf] == 1 and not accumulates)
        for leaf, term in terms
    ]
    counts = [UPDATES.prepare(1), TARGETS.prepare(batch.count)] if accumulates else []
    return [report, *stores, BATCHES.prepare(1), *counts]


class Step:
    """The compiled step for one shape of batch. It is tuned if `runs` of it would repay that.

    later: other graphs that the run will need.
    """

    def __init__(
        self, network: Network, update: Update, graph: list[Tensor], tables: Memory, runs: int, later: Graphs
    ) -> None:
        self._network, self._dense = network, update.dense
        self._accumulate, self.keeps_rows = update.cadence.accumulate, update.weights.keeps_rows
        graph, self._sparse = with_sparse_gradients(graph, network, self._accumulate)
        self.graph = graph
        self.operations = work_of(graph).operations
        backend, store = network.backend, network.store
        self.tuned = backend.wants_tuning(graph, runs)
        later = chain(self._likely_updates(update), later)
        self.gradient: Program = backend.compile(graph, network.buffers, tables if self.tuned else None, later, runs)
        self._summing = [self.gradient]  # and then what finishes the sparse tables' gradients
        sums: dict[Program, list[Array]] = {}
        if self._sparse:
            choosing = backend.compile([x.choose_owners() for x in self._sparse], network.buffers)
            adding = backend.compile([root for x in self._sparse for root in x.sum_for_owners()], network.buffers)
            self._summing += [choosing, adding]
            sums = {self.gradient: [x.ids_array for x in self._sparse], adding: [x.summed_array for x in self._sparse]}
        updating = {part.compile(network): part for part in update.parts(self._sparse, self.gradient.overwritten)}
        self.programs = [*self._summing, *updating]
        self._apart = [program for program, part in updating.items() if part.apart]
        self._counting: list[Program] = []  # what follows the gradient in a batch with no update
        if self._accumulate > 1:
            self._counting.append(backend.compile([BATCHES.advance(), TARGETS.advance()], network.buffers))
        total = GradientSum(world(), store.families["gradient"], store.spans("gradient"), sums)
        self._total = total if world().sums_gradients else None

    def _likely_updates(self, update: Update) -> Graphs:
        """As if the gradient's program overwrote each buffer that has only one term."""
        alone = {name_of(x) for x in self.graph if x.attributes.get("alone")}
        yield from (part.graph for part in update.parts(self._sparse, alone))

    def clear(self) -> None:
        """Removes what tuning, another step, or a gradient with no update after it has left."""
        backend, buffers = self._network.backend, self._network.buffers
        for segment in self._dense:
            summed = segment.row_flags(lambda name: f"gradient/{name}" not in self.gradient.overwritten)
            backend.write(buffers[segment.own("summed")], summed)
            backend.fill(buffers[segment.own("gradient")], 0)
        for gradient in self._sparse:
            gradient.clear()
        for array in (buffers["loss"], buffers[TARGETS.name]):
            backend.fill(array, 0)

    def take_loss(self) -> Any:
        """Waits, and returns the loss summed over all rows of all ranks since the last call: in a pack, an array."""
        network, total = self._network, self._network.buffers["loss"]
        value = network.read_scalar(total)
        network.backend.fill(total, 0)
        return sum(np.array(x) if isinstance(x, list) else x for x in world().all_gather(value))

    def record(self, tables: Memory) -> Callable[[int, int, int], None]:
        """A function that queues the batches from `start` to `stop` of an epoch of `steps`.

        The epoch's last batch always updates. Ranks add up their gradients only for an update.
        """
        backend, accumulate = self._network.backend, self._accumulate
        updating = backend.record(self.programs, tables, self._total, self._apart)
        if accumulate == 1:
            return lambda start, stop, steps: updating(stop - start)
        adding = backend.record([self.gradient, *self._counting], tables)

        def replay(start: int, stop: int, steps: int) -> None:
            for done in range(start + 1, stop + 1):
                (updating if done % accumulate == 0 or done == steps else adding)(1)

        return replay

    def run_gradient(self, tables: Memory) -> None:
        if self._total is None:
            for program in self._summing:
                program.run(tables)
        else:
            self._network.backend.record(self._summing, tables, self._total)(1)

    def read_gradients(self) -> dict[str, NDArray[np.float32]]:
        """Those that `run_gradient` has left."""
        return self._network.store.read("gradient") | {x.name: x.read() for x in self._sparse}
