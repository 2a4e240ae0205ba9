"""The weights of a model in training, as its callers see them: averaged, if asked, and as they were at the best epoch.

For a sparse table neither may take a pass over its rows. So each row has a *stamp*, the number of the last update that
touched it, and the work for a row is put off until the row is about to change or is read:

- The weights have rested since that update, so their average has a closed form. The table's place among the parameters
  always holds the weights that are trained, and that in `SPARE` each row's average as of its stamp.
- A snapshot only notes the number of the update. A row is copied to the family `_KEPT` when it first changes after it.

Reading changes nothing, so a run gives the same bits whenever it is validated or saved.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.backends.protocol import Program
from hotloop.compiler.simplify import rewrite
from hotloop.engine.network import Network
from hotloop.engine.parameters import Segment, rows_in_a_piece
from hotloop.engine.training.average import SPARE, Average
from hotloop.engine.training.counters import UPDATES
from hotloop.engine.training.sparse import NO_ROW, SparseGradient
from hotloop.ir import DType, Rows
from hotloop.ops import Tensor, minimum, where
from hotloop.ops.memory import assign, assign_at, buffer, name_of, take
from hotloop.ops.tensor import row_index

Arrays: TypeAlias = dict[str, NDArray[Any]]

_KEPT = "snapshot"
_KEPT_AT = buffer("snapshot_at", dtype=DType.INT)  # the update after which the snapshot was taken
_NO_SNAPSHOT = -1
_FIRST_ROW = buffer("first_row", dtype=DType.INT)  # of the piece of a table that is being read


@dataclass(frozen=True)
class _Table:
    """The matrices that have a sparse table's rows, and graphs of the rows that `ids` names."""

    trained: Tensor
    lagging_average: Tensor
    kept: Tensor
    stamps: Tensor
    average: Average | None

    def after(self, update: Tensor, ids: Tensor) -> Tensor:
        """As callers saw them after this update, if no later one has touched them."""
        if self.average is None:
            return take(self.trained, ids)
        average, weights, since = (take(x, ids) for x in (self.lagging_average, self.trained, self.stamps))
        return self.average.after_resting(average, weights, since, until=update)

    def now(self, ids: Tensor) -> Tensor:
        return self.after(UPDATES.now, ids)

    def in_snapshot(self, ids: Tensor) -> Tensor:
        return where(take(self.stamps, ids) > _KEPT_AT, take(self.kept, ids), self.after(_KEPT_AT, ids))


class Weights:
    """keeps_rows: whether steps that are compiled from now on copy rows for a snapshot."""

    def __init__(self, network: Network, average: Average | None) -> None:
        self._network, self._average = network, average
        self._sparse = [segment for segment in network.store.trained if segment.sparse]
        self._tables = {name: self._table(name, segment) for segment in self._sparse for name in segment.heights}
        self._readers: dict[Callable[[Tensor], Tensor], Program] = {}
        self._snapshot: _Snapshot | None = None
        self.keeps_rows = False
        if average:
            network.store.allocate(SPARE, network.store.trained)
            network.store.start_from_parameters(SPARE)
        if average and self._tables:
            network.for_prediction = partial(_with_averaged_lookups, list(self._tables.values()))
            for table in self._tables.values():
                network.weight_buffers |= set(map(name_of, (table.lagging_average, table.stamps, UPDATES.now)))

    def read(self) -> Arrays:
        """A copy of each parameter, by name."""
        averaged = self._tables if self._average else {}
        arrays = self._network.store.read(without=averaged)
        arrays |= {name: self._read_table(table, table.now) for name, table in averaged.items()}
        return {name: arrays[name] for name in self._network.store.parameters}

    def write(self, values: Mapping[str, Any]) -> None:
        """Sets the named parameters. Training goes on from them too."""
        if self._snapshot is not None:
            self._snapshot.fetch(values)
        self._network.store.write(values)
        if self._average:
            self._network.store.write(values, SPARE)

    @contextmanager
    def snapshots(self) -> Iterator[Callable[[], Mapping[str, NDArray[Any]]]]:
        """A function like `read`, whose result holds only until its next call, and until this context ends."""
        if self._tables and not self.keeps_rows:
            self._network.store.allocate(_KEPT, self._sparse)
            self._network.set(name_of(_KEPT_AT), _NO_SNAPSHOT)
            self.keeps_rows = True
        try:
            yield self._take_snapshot if self._tables else self.read
        finally:
            self._snapshot = None
            self._network.set(name_of(_KEPT_AT), _NO_SNAPSHOT)

    def before_update(self, gradient: SparseGradient, update: Tensor) -> list[Tensor]:
        """The work that was put off for the rows that this update touches."""
        table, roots = self._tables[gradient.name], []
        if self.keeps_rows:
            first_changed = where(gradient.rows_of(table.stamps) <= _KEPT_AT, gradient.owned, NO_ROW)
            roots.append(assign_at(table.kept, table.after(_KEPT_AT, gradient.places), first_changed))
        if self._average:
            roots.append(gradient.assign(table.lagging_average, table.after(update - 1, gradient.places)))
        return roots

    def stamp(self, gradient: SparseGradient, update: Tensor) -> list[Tensor]:
        """It belongs in a later graph than `before_update`."""
        is_needed = self.keeps_rows or self._average
        return [gradient.assign(self._tables[gradient.name].stamps, update)] if is_needed else []

    def state_shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        """Those of `read_state`."""
        store = self._network.store
        shapes = {"parameter": store.shapes("parameter")}
        if self._average:
            shapes["unaveraged"] = store.shapes(SPARE)
            shapes["averaged_until"] = {name: x.stamps.shape for name, x in self._tables.items()}
        return shapes

    def read_state(self) -> dict[str, Arrays]:
        """The groups of a checkpoint's arrays from which `write_state` makes the same weights."""
        network = self._network
        if not self._average:
            return {"parameter": network.store.read()}
        averages, trained = self._tables_exchanged(network.store.read(), network.store.read(SPARE))
        stamps = {name: network.backend.read(network.buffers[name_of(x.stamps)]) for name, x in self._tables.items()}
        return {"parameter": averages, "unaveraged": trained, "averaged_until": stamps}

    def write_state(self, state: Mapping[str, Arrays]) -> None:
        network = self._network
        if not self._average:
            network.store.write(state["parameter"])
            for table in self._tables.values():  # the count of updates may have gone back
                network.backend.fill(network.buffers[name_of(table.stamps)], 0)
            return
        parameters, spare = self._tables_exchanged(state["parameter"], state["unaveraged"])
        network.store.write(parameters)
        network.store.write(spare, SPARE)
        for name, table in self._tables.items():
            network.backend.write(network.buffers[name_of(table.stamps)], state["averaged_until"][name])

    def _tables_exchanged(self, one: Arrays, other: Arrays) -> tuple[Arrays, Arrays]:
        return one | {name: other[name] for name in self._tables}, other | {name: one[name] for name in self._tables}

    def _table(self, name: str, segment: Segment) -> _Table:
        network = self._network
        trained = network.store.stored[name]
        stamps = buffer(segment.own("stamps"), Rows(trained.rows.size, "table"), dtype=DType.INT)
        network.buffers[name_of(stamps)] = network.backend.zeros(stamps.shape, np.int32)
        lagging_average, kept = (network.store.matrix(name, family) for family in (SPARE, _KEPT))
        return _Table(trained, lagging_average, kept, stamps, self._average)

    def _take_snapshot(self) -> "_Snapshot":
        network = self._network
        network.set(name_of(_KEPT_AT), int(network.backend.read(network.buffers[UPDATES.name])[0, 0]))
        tables = {name: partial(self._read_table, table, table.in_snapshot) for name, table in self._tables.items()}
        self._snapshot = _Snapshot(network.store.read(without=tables), tables)
        return self._snapshot

    def _read_table(self, table: _Table, rows_at: Callable[[Tensor], Tensor]) -> NDArray[np.float32]:
        """Piece by piece, so that the device needs no second copy."""
        network, backend = self._network, self._network.backend
        count, width = table.trained.shape
        piece = buffer(f"piece of {name_of(table.trained)}", Rows(min(count, rows_in_a_piece(width)), "piece"), width)
        if name_of(piece) not in network.buffers:
            network.buffers[name_of(piece)] = backend.zeros((piece.rows.size, backend.padded(width)), np.float32)
        values = np.empty((count, width), np.float32)
        for start in range(0, count, piece.rows.size):
            network.set(name_of(_FIRST_ROW), start)
            if rows_at not in self._readers:
                ids = _FIRST_ROW + minimum(row_index(piece.rows), count - 1 - _FIRST_ROW)
                self._readers[rows_at] = backend.compile([assign(piece, rows_at(ids))], network.buffers)
            self._readers[rows_at].run({})
            rows = backend.read(network.buffers[name_of(piece)])
            values[start : start + len(rows)] = rows[: count - start, :width]
        return values


class _Snapshot(Mapping[str, NDArray[Any]]):
    """The parameters by name. A sparse table comes from the device when it is first asked for."""

    def __init__(self, arrays: Arrays, tables: Mapping[str, Callable[[], NDArray[Any]]]) -> None:
        self._arrays, self._tables = arrays, tables
        self._names = [*arrays, *tables]

    def fetch(self, names: Iterable[str]) -> None:
        """Brings to the host those of these parameters that are still on the device."""
        for name in names:
            if name in self._tables and name not in self._arrays:
                self._arrays[name] = self._tables[name]()

    def __getitem__(self, name: str) -> NDArray[Any]:
        self.fetch([name])
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _with_averaged_lookups(tables: Sequence[_Table], roots: list[Tensor]) -> list[Tensor]:
    by_matrix = {table.trained: table for table in tables}

    def rule(value: Tensor) -> Tensor:
        if value.op == "take" and value.inputs[0] in by_matrix:
            return by_matrix[value.inputs[0]].now(value.inputs[1])
        return value

    return rewrite(roots, rule)
