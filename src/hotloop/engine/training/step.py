"""One training step as two graphs: the gradient of a batch, and the update of the flat buffers."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from hotloop.backends.protocol import GradientSum, Memory, Program
from hotloop.compiler.cost import work_of
from hotloop.compiler.differentiate import differentiate
from hotloop.distributed import world
from hotloop.engine.feeds.examples import Batch
from hotloop.engine.network import Network
from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.nn import Loss
from hotloop.nn.scope import step_counter
from hotloop.ops import Tensor
from hotloop.ops.memory import add_to, assign, buffer, name_of
from hotloop.ops.reductions import column_sum
from hotloop.ops.tensor import real
from hotloop.optim import Optimizer


def _next_step() -> Tensor:
    # The gradient graph writes this and the update copies it back, so that no kernel reads the counter it advances.
    return buffer("next_step", dtype=DType.INT)


def gradient_graph(network: Network, batch: Batch, loss: Loss) -> list[Tensor]:
    """Adds the batch's summed loss to the buffer `loss`, and the gradient of its mean to the gradient buffers."""

    def finish(outputs: Tensor) -> list[Tensor]:
        losses = loss.of_rows(outputs, batch.targets)
        if not isinstance(losses, Tensor) or (losses.rows, losses.width) != (outputs.rows, 1):
            raise InputError(f"A loss must give one column, with a number for each row, got {losses!r}.")
        total = column_sum(losses * batch.weights)
        return [total, total * (1 / real(batch.count))]

    total, mean = network.trace(batch.inputs, finish, training=True)
    report = add_to(buffer("loss"), total)
    names = {tensor: name for name, tensor in network.store.stored.items()}
    terms = list(differentiate(mean, names))
    uses = Counter(leaf for leaf, _ in terms)
    stores = [
        add_to(buffer(f"gradient/{names[leaf]}", leaf.rows, leaf.width), term, alone=uses[leaf] == 1)
        for leaf, term in terms
    ]
    return [report, *stores, assign(_next_step(), step_counter() + 1)]


def update_graph(network: Network, optimizer: Optimizer) -> list[Tensor]:
    """Updates the parameters, their mirror and the optimizer's state, and clears the gradients that are summed into."""
    store = network.store
    parameters, gradient = store.flat("parameter"), store.flat("gradient")  # (flat rows, FLAT_WIDTH) each
    slots = [store.flat(slot) for slot in optimizer.slots]
    settings = {name: buffer(name) for name in optimizer.settings(0)}
    penalized = buffer("penalized", store.rows)
    updated, state = optimizer.update(parameters, gradient, slots, real(_next_step()), penalized, settings)
    roots = [assign(parameters, updated), *map(assign, slots, state)]
    if "mirror" in network.buffers:
        roots.append(assign(store.flat("mirror", DType.BF16), updated))
    roots.append(assign(gradient, real(0.0), where=buffer("summed", store.rows) > 0))
    return [*roots, assign(step_counter(), _next_step())]


def allocate_training_state(network: Network, optimizer: Optimizer) -> None:
    store, backend = network.store, network.backend
    for family in ("gradient", *optimizer.slots):
        store.allocate(family)
    matrices = (name for name, parameter in store.parameters.items() if len(parameter.shape) == 2)
    network.buffers["penalized"] = backend.adopt(store.row_flags(matrices))
    network.buffers["summed"] = backend.zeros((store.rows.size, 1), np.float32)
    network.buffers["loss"] = backend.zeros((1, 1), np.float32)
    for counter in (step_counter(), _next_step()):
        network.buffers[name_of(counter)] = backend.zeros((1, 1), np.int32)


class Step:
    """The compiled step for one shape of batch. It is tuned if `runs` of it would repay that."""

    def __init__(self, network: Network, optimizer: Optimizer, graph: list[Tensor], tables: Memory, runs: int) -> None:
        self._network, self.graph = network, graph
        self.operations = work_of(graph).operations
        backend = network.backend
        self.tuned = backend.wants_tuning(graph, runs)
        self.gradient: Program = backend.compile(graph, network.buffers, tables if self.tuned else None)
        self.update: Program = backend.compile(update_graph(network, optimizer), network.buffers)
        summed = [name for name in network.store.parameters if f"gradient/{name}" not in self.gradient.overwritten]
        self._summed = network.store.row_flags(summed)
        total = GradientSum(world(), network.buffers["gradient"], network.store.spans("gradient"))
        self._total = total if world().sums_gradients else None

    def clear(self) -> None:
        """Removes what tuning, another step, or a gradient with no update after it has left."""
        self._network.backend.write(self._network.buffers["summed"], self._summed)
        for name in ("gradient", "loss"):
            self._network.backend.fill(self._network.buffers[name], 0)

    def take_loss(self) -> float:
        """Waits, and returns the loss summed over all rows of all ranks since the last call."""
        backend, total = self._network.backend, self._network.buffers["loss"]
        value = float(backend.read(total)[0, 0])
        backend.fill(total, 0)
        return sum(world().all_gather(value))

    def record(self, tables: Memory) -> Callable[[int], None]:
        return self._network.backend.record([self.gradient, self.update], tables, self._total)

    def run_gradient(self, tables: Memory) -> None:
        if self._total is None:
            self.gradient.run(tables)
        else:
            self._network.backend.record([self.gradient], tables, self._total)(1)
