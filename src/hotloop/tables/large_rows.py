"""Fitting an estimator to more rows than memory holds.

The estimator treats a sample as its table: it learns the preparation from it, and validates on some of it. The other
rows are then prepared piece by piece into a temporary file, from which training streams.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data import arrays, mapped
from hotloop.data.arrays import to_host
from hotloop.errors import InputError
from hotloop.scoring.classes import Classes
from hotloop.tables.files.spool import spooled
from hotloop.tables.large_tables import beyond, draw_sample, is_large, matrix_pieces, numbers_of, warning_once_a_column
from hotloop.tables.settings import SharedSettings
from hotloop.tables.table import Table
from hotloop.tables.targets import Numbers, Target
from hotloop.tables.training_rows import Labelled, Part, TrainingRows, warn_of_wild_targets


@dataclass(frozen=True)
class Sample(Table):
    """A table that stands for a larger one. `rest` reads the other rows."""

    rest: Callable[[], Iterator[Labelled]] = lambda: iter(())

    @classmethod
    def of(cls, table: Table, rest: Callable[[], Iterator[Labelled]]) -> "Sample":
        return cls(**{field.name: getattr(table, field.name) for field in fields(Table)}, rest=rest)


def refuse_ties(table: Table) -> None:
    """The rows beyond a sample are all trained on, and would be tied to those that are held out."""
    if isinstance(table, Sample):
        names = ("--group and --time", "--validation and --test") if table.path else ("groups and time", "X_val")
        raise InputError(f"{names[0]} need a table that fits in memory. Split this one yourself, and give {names[1]}.")


def sampled_if_large(
    settings: SharedSettings, kind: type[Target], table: Table, y: Any, weights: Any
) -> tuple[Any, ...]:
    """The table, y and weights as they are or, for a large matrix that is mapped from a file, a sample of them."""
    if y is None or mapped.mapping_of(table.data) is None or not is_large(4 * table.data.size, settings.memory_budget):
        return table, y, weights
    y = _checked(np.asarray(to_host(y)), "y", table, kind.read)
    if weights is not None:
        weights = _checked(arrays.as_array(to_host(weights), "sample_weight"), "sample_weight", table, _require_weights)

    def labelled(rows: Table) -> Labelled:
        numbers = numbers_of(rows)
        return rows, kind.read(_taken(y, numbers)), None if weights is None else _taken(weights, numbers)

    pieces = partial(matrix_pieces, table.data)
    sample, _ = draw_sample(pieces, (lambda piece: labelled(piece)[1]) if kind is Classes else None)
    return labelled(Sample.of(sample, lambda: map(labelled, beyond(sample, pieces))))


def with_the_rest(rows: TrainingRows, sample: Labelled, read_weights: Callable[[Table], Any]) -> TrainingRows:
    """If `rows` were prepared from a sample, adds all other rows to those to train on.

    read_weights: for pieces that come without the weights that the sample has, since those are in a column.
    """
    table, y, weights = sample
    if not isinstance(table, Sample):
        return rows
    target = rows.target
    first = rows.training
    preparation = rows.preparation
    factors = rows.class_weights

    def weights_of(encoded: NDArray[Any], given: Any) -> NDArray[np.float64]:
        each = np.ones(len(encoded)) if given is None else np.asarray(given, np.float64).ravel()
        return each if factors is None else each * factors[encoded]

    unit = weights_of(target.encode(y), weights).mean()  # by which the sample's weights were divided

    def prepared() -> Iterator[list[NDArray[Any]]]:
        nonlocal preparation
        for X, labels, given in table.rest():
            targets = type(target).read(labels)
            preparation.warn_of_left_out(X)
            preparation = preparation.with_spellings(X)
            if isinstance(target, Numbers):
                target.require_domain(targets, X)
                if not X.path:
                    warn_of_wild_targets(X, targets)
            encoded = target.encode(targets)
            given = read_weights(X) if given is None and weights is not None else given
            yield [preparation.apply(X), encoded, weights_of(encoded, given) / unit][: len(like)]

    like = [array for array in (first.X, first.y, first.weights) if array is not None]
    with warning_once_a_column():
        X, encoded, *spooled_weights = spooled(like, prepared())
    return replace(rows, preparation=preparation, training=Part(X, encoded, next(iter(spooled_weights), None)))


def _pieces_of(array: NDArray[Any]) -> Iterator[tuple[slice, NDArray[Any]]]:
    for part in mapped.pieces(len(array), max(8, abs(array.strides[0]))):
        yield part, array[part]
        mapped.release(array[part])


def _checked(array: NDArray[Any], name: str, table: Table, check: Callable[[Any], object]) -> NDArray[Any]:
    arrays.require_same_rows(table, np.atleast_1d(array), name)
    for part, piece in _pieces_of(array):
        try:
            check(piece)
        except InputError as error:
            raise InputError(f"In {name}[{part.start}:{part.stop}]: {error}") from None
    return array


def _require_weights(piece: NDArray[Any]) -> None:
    column = arrays.as_matrix(piece, "sample_weight", column_allowed=True)
    arrays.require_within(column, "sample_weight", "finite numbers of at least 0", 0, float(np.finfo(np.float32).max))


def _taken(array: NDArray[Any], numbers: NDArray[np.intp]) -> NDArray[Any]:
    """`array[numbers]` for rising numbers, with few of a file's pages mapped at a time."""
    span = array[numbers[0] : numbers[-1] + 1]
    numbers = numbers - numbers[0]
    taken = []
    for part, piece in _pieces_of(span):
        first, last = numbers.searchsorted([part.start, part.stop])
        taken.append(piece[numbers[first:last] - part.start])
    return np.concatenate(taken)
