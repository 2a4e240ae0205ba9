"""The gradient of a sparse table, as a list of the rows that were looked up. Nothing here passes over the table.

Each row of each lookup in each batch of an update, on each rank, has one *entry* in the list: an id and that row's
gradient. Ids repeat, so the last entry with an id becomes its *owner*, gets the sum of its gradients, and alone updates
that row of the table. Each stage needs the one before it complete, so each is a graph of its own.

A rank leaves zeros for the others' ids, so a sum over the ranks gathers them. All then choose the same owners, and a
second sum gives all the same gradients, bit for bit.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.protocol import Array
from hotloop.distributed import world
from hotloop.engine.feeds.examples import batch_number
from hotloop.engine.network import Network
from hotloop.ir import ONE, DType, Rows
from hotloop.ops import Tensor, maximum, where
from hotloop.ops.memory import add_to, assign, assign_at, buffer, name_of, scatter_add, take
from hotloop.ops.pointwise import equal, quotient
from hotloop.ops.tensor import constant, real, row_index

NO_ROW = -1


def without_dead_rows(term: Tensor, live: Mapping[Rows, Tensor]) -> Tensor:
    """A lookup's term of a sparse table's gradient. A dead row's gradient is zero, but momentum would still move it."""
    gradient, ids = term.inputs
    if ids.rows not in live:
        return term
    return scatter_add(gradient, where(row_index(ids.rows) < live[ids.rows], ids, NO_ROW), term.rows)


class SparseGradient:
    """The buffers and graphs for one table and one shape of batch.

    terms: a `scatter_add` for each lookup.
    summed: for each entry, the gradient of its id if it is the owner, and otherwise zeros.
    owned: for each entry, its id if it is the owner, and otherwise a negative number.
    ids_array, summed_array: what the ranks add up, before `choose_owners` and after `sum_for_owners`.
    """

    def __init__(self, network: Network, name: str, terms: Sequence[Tensor], accumulate: int) -> None:
        self._network, self.name, self._terms, self._accumulate = network, name, terms, accumulate
        table = network.store.stored[name]
        self._per_batch = sum(term.inputs[1].rows.size for term in terms)
        local = Rows(self._per_batch * accumulate, "entries")
        everywhere = Rows(local.size * world().size, "entries")
        self._first_local = local.size * world().rank
        self._arrays: dict[str, Array] = {}
        self._gradients = self._allocate("gradients", local, table.width, DType.REAL)
        self._ids = self._allocate("ids", everywhere, 1, DType.INT)  # plus one, so that zero means none
        self._owners = self._allocate("owners", Rows(table.rows.size, "table"), 1, DType.INT)  # zero between updates
        self.summed = self._allocate("summed", everywhere, table.width, DType.REAL)
        self.owned = self._allocate("owned", everywhere, 1, DType.INT)
        self.ids_array, self.summed_array = (self._arrays[name_of(x)] for x in (self._ids, self.summed))
        forgetting = assign_at(self._owners, constant(0, DType.INT), self._ids - 1)
        self._forget_owners = network.backend.compile([forgetting], network.buffers)

    def record(self) -> list[Tensor]:
        """Writes a batch's entries. It is a part of the graph of the batch's gradient."""
        start = constant(0, DType.INT)
        if self._accumulate > 1:
            batches_waiting = batch_number() - quotient(batch_number(), self._accumulate) * self._accumulate
            start = batches_waiting * self._per_batch
        stores = []
        for term in self._terms:
            gradient, ids = term.inputs
            entry = start if ids.rows == ONE else start + row_index(ids.rows)
            stores.append(assign_at(self._gradients, gradient, entry))
            stores.append(assign_at(self._ids, ids + 1, entry + self._first_local))
            start = start + ids.rows.size
        return stores

    def choose_owners(self) -> Tensor:
        return assign_at(self._owners, row_index(self._ids.rows), self._ids - 1, keep_largest=True)

    def sum_for_owners(self) -> list[Tensor]:
        ids = self._ids - 1
        is_owner = equal(take(self._owners, maximum(ids, 0)), row_index(ids.rows))

        entry = row_index(self._gradients.rows) + self._first_local
        local_ids = ids if entry.rows == ids.rows else take(self._ids, entry) - 1
        is_used = local_ids >= 0  # an unused entry still holds the gradient of an earlier update
        owner = where(is_used, take(self._owners, maximum(local_ids, 0)), entry)
        sums = scatter_add(where(is_used, self._gradients, 0.0), owner, self.summed.rows)
        return [add_to(self.summed, sums), assign(self.owned, where(is_owner, ids, NO_ROW))]

    @property
    def places(self) -> Tensor:
        """`owned`, as an index that can be looked up. What the other entries get by it is never stored."""
        return maximum(self.owned, 0)

    def rows_of(self, matrix: Tensor) -> Tensor:
        """Each owner's row of a matrix that has the table's rows."""
        return take(matrix, self.places)

    def assign(self, matrix: Tensor, rows: Tensor) -> Tensor:
        return assign_at(matrix, rows, self.owned)

    def empty(self) -> list[Tensor]:
        """Empties the list, in the graph that applies it."""
        zero = constant(0, DType.INT)
        stores = [assign(self.summed, real(0.0)), self.assign(self._owners, zero)]
        next_batch_overwrites_all = self._ids.rows.size == self._per_batch
        return stores if next_batch_overwrites_all else [*stores, assign(self._ids, zero)]

    def clear(self) -> None:
        """Empties the list from the host, whichever stage it is in."""
        self._forget_owners.run({})
        for array in (self.ids_array, self.summed_array):
            self._network.backend.fill(array, 0)

    def read(self) -> NDArray[np.float32]:
        """The gradient of the whole table, after `sum_for_owners`."""
        ids, sums = (self._network.backend.read(self._arrays[name_of(x)]) for x in (self.owned, self.summed))
        owners = np.flatnonzero(ids >= 0)
        gradient = np.zeros(self._network.store.parameters[self.name].shape, np.float32)
        gradient[ids[owners, 0]] = sums[owners, : self.summed.width]
        return gradient

    def _allocate(self, part: str, rows: Rows, width: int, dtype: DType) -> Tensor:
        backend, name = self._network.backend, f"sparse {part}/{self.name}"
        array = backend.zeros((rows.size, backend.padded(width)), np.int32 if dtype is DType.INT else np.float32)
        self._network.buffers[name] = self._arrays[name] = array
        return buffer(name, rows, width, dtype)


def with_sparse_gradients(
    graph: Sequence[Tensor], network: Network, accumulate: int
) -> tuple[list[Tensor], list[SparseGradient]]:
    """The graph of a batch's gradient, writing entries where it added to the gradient of a whole sparse table."""
    store = network.store
    roots, gradients = list(graph), []
    for name in (name for name, parameter in store.parameters.items() if parameter.sparse):
        stores = [root for root in roots if name_of(root) == name_of(store.matrix(name, "gradient"))]
        if stores:
            gradients.append(SparseGradient(network, name, [root.inputs[0] for root in stores], accumulate))
            roots = [root for root in roots if root not in stores] + gradients[-1].record()
    return roots, gradients
