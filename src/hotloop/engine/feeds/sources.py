"""The caller's arrays as the source of streamed rows: checked piece by piece, and copied in the device's form."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data import arrays, mapped
from hotloop.distributed import world
from hotloop.engine.feeds.inputs import as_table, numpy_type
from hotloop.engine.feeds.targets import Target, warn_that_nothing_counts
from hotloop.engine.network import Network
from hotloop.errors import InputError

RowNumbers = NDArray[np.int64]


def bytes_per_row(network: Network, targets: Sequence[Target]) -> int:
    return 4 * (sum(x.width for x in network.signature.fields) + sum(x.width + x.is_weighted for x in targets))


class Sources:
    """It refuses what resident data would be refused for. `columns` has the width and the type of each table."""

    def __init__(self, network: Network, inputs: Sequence[NDArray[Any]], targets: Sequence[Target]) -> None:
        self.is_mapped = any(mapped.mapping_of(rows) is not None for rows in inputs)
        self.columns: dict[str, tuple[int, Any]] = {}
        self._copiers: dict[str, Callable[[RowNumbers, NDArray[Any]], None]] = {}
        for field, rows in zip(network.signature.fields, inputs, strict=True):
            self._add(field.table, field.width, numpy_type(field.dtype), partial(mapped.gather, rows))
        sources = [_TargetSource(target, inputs[0]) for target in targets]
        for target, source in zip(targets, sources, strict=True):
            if target.width:
                self._add(target.table("targets"), target.width, numpy_type(target.dtype), source.copy_targets)
            if target.is_weighted:
                self._add(target.table("weights"), 1, np.float32, source.copy_weights)
        _check(network, inputs, sources, bytes_per_row(network, targets))

    def copy(self, table: str, rows: RowNumbers, out: NDArray[Any]) -> None:
        """Any thread may call it."""
        self._copiers[table](rows, out)

    def _add(self, table: str, width: int, dtype: Any, copier: Callable[[RowNumbers, NDArray[Any]], None]) -> None:
        self.columns[table], self._copiers[table] = (width, dtype), copier


class _TargetSource:
    """The targets and weights of one term of the loss."""

    def __init__(self, target: Target, examples: NDArray[Any]) -> None:
        self.target = target
        self.mean_weight = 1.0
        self._y = _on_host(target.y, target.name, examples)
        self._weights = _on_host(target.weights, target.weights_name, examples)

    def check(self, part: slice, span: str) -> float:
        """Returns the sum of these rows' weights."""
        weights = np.ones((part.stop - part.start, 1), np.float32)
        kept = None
        if self._y is not None:
            _, kept = self.target.checked(self._y[part], span)
            mapped.release(self._y[part])
        if self._weights is not None:
            weights = arrays.as_weight_column(self._weights[part], self.target.weights_name + span)
        total = float((weights if kept is None else weights * kept).sum(dtype=np.float64))
        if self._weights is not None:
            mapped.release(self._weights[part])
        return total

    def copy_targets(self, rows: RowNumbers, out: NDArray[Any]) -> None:
        if self.target.ignores:
            out[...], _ = self._without_ignored(rows)
        else:
            mapped.gather(self._y, rows, out)

    def copy_weights(self, rows: RowNumbers, out: NDArray[Any]) -> None:
        if self._weights is None:
            out[...] = 1
        else:
            mapped.gather(self._weights, rows, out)
        if self.target.ignores:
            out *= self._without_ignored(rows)[1]
        np.divide(out, np.float64(self.mean_weight or 1), out=out, casting="unsafe")

    def _without_ignored(self, rows: RowNumbers) -> tuple[Any, Any]:
        y = np.empty((len(rows), self.target.width), self._y.dtype)
        mapped.gather(self._y, rows, y)
        return self.target.without_ignored(y, self.target.name)


def _check(network: Network, inputs: Sequence[NDArray[Any]], sources: Sequence[_TargetSource], row_bytes: int) -> None:
    """Looks at every value, and sets each term's mean weight. The ranks share the work."""
    group, count = world(), len(inputs[0])
    totals = np.zeros(len(sources))
    for part in list(mapped.pieces(count, row_bytes))[group.rank :: group.size]:
        span = f"[{part.start}:{part.stop}]" if part.start else ""
        for number, rows in enumerate(inputs):
            as_table(network, number, rows[part], span=span)
            mapped.release(rows[part])
        totals += [source.check(part, span) for source in sources]
    totals = np.sum(group.all_gather(totals.tolist()), axis=0)
    for source, total in zip(sources, totals, strict=True):
        if total == 0 and not source.target.ignores:
            raise InputError(f"{source.target.weights_name} must have at least one weight above zero.")
        source.mean_weight = total / count
    if not totals.any():
        warn_that_nothing_counts()


def _on_host(values: Any, name: str, examples: Any) -> Any:
    if values is None:
        return None
    array = arrays.as_array(values, name)
    if array.ndim == 0:
        raise InputError(f"{name} must have a value for each row, got {array!r}.")
    arrays.require_same_rows(examples, array, name)
    return arrays.on_host(array)
