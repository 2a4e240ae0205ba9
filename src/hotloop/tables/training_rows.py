"""From an estimator's X, y and weights to the matrices that it trains and validates on."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.data import arrays
from hotloop.data.arrays import to_host
from hotloop.data.splits import Ties
from hotloop.errors import InputError, require_number
from hotloop.messages import listed
from hotloop.scoring.classes import Classes
from hotloop.tables.columns.column import Hints
from hotloop.tables.columns.embedder import TextEmbedder
from hotloop.tables.columns.from_target import learns_from_target, to_train_on, with_statistics
from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.columns.statistic import Answers
from hotloop.tables.columns.wild import wild_targets
from hotloop.tables.copies import find_copies, rows_to_look_for
from hotloop.tables.settings import SharedSettings, hints_of, placement_of
from hotloop.tables.table import Selection, Table
from hotloop.tables.targets import Numbers, Target

_NOTABLE_SHARE = 0.2  # of the validation rows, which are copies
_MOST_CELLS_SEARCHED = 1 << 22  # for copies. It would slow the start of a larger fit

Labelled: TypeAlias = tuple[Table, NDArray[Any], Any]  # X, y and sample_weight


class Part(NamedTuple):
    """Prepared rows. `weights` is one column."""

    X: Any
    y: NDArray[Any]
    weights: NDArray[np.float32] | None


@dataclass(frozen=True)
class TrainingRows:
    """
    ties: of the training rows.
    class_weights: each class's factor in the weights of both parts.
    """

    preparation: Preparation
    target: Target
    training: Part
    validation: Part | None
    ties: Ties = field(default_factory=Ties)
    class_weights: NDArray[np.float64] | None = None
    validates_on_own_rows: bool = False

    def own_weights(self, part: Part) -> NDArray[np.float64] | None:
        """The user's own for each row, by which a model is scored and calibrated. None if all are the same."""
        if part.weights is None:
            return None
        weights = part.weights[:, 0].astype(np.float64)
        if self.class_weights is not None:
            weights /= np.where(self.class_weights > 0, self.class_weights, 1)[part.y]
        return None if np.allclose(weights, weights[0], rtol=1e-5, atol=0) else weights


@dataclass(frozen=True)
class Holding:
    """How a fit holds rows out.

    seed: of the split that takes the validation rows from the table. With None, none are taken.
    own: the user's own rows to validate on.
    is_needed: whether it is an error that none can be taken.
    kinds: the types of some columns, where the settings give them none.
    """

    ties: Ties
    seed: int | None
    own: Labelled | None
    is_needed: bool
    kinds: Mapping[Any, str]


def prepare_rows(
    settings: SharedSettings,
    rows: Labelled,
    holding: Holding,
    *,
    target: Target,
    preparation: Preparation | None,
) -> TrainingRows:
    """The training rows give the `preparation` if it is None, and a regressor's `target` its scale if it has none.

    They get their statistics out of fold.
    """
    table, y, sample_weight = rows
    own_weights = weights = None if sample_weight is None else arrays.as_weights(to_host(sample_weight), table)
    codes = target.encode(y) if isinstance(target, Classes) else None
    factors = None
    if isinstance(target, Classes) and (class_weight := getattr(settings, "class_weight", None)) is not None:
        factors = class_weights(class_weight, target, codes, weights)
        weights = _with_class_weights(weights, factors, codes)
    kept, held = _split(settings, holding, len(y), weights, codes)
    ties = holding.ties.take(kept)

    if isinstance(target, Numbers):
        target.require_domain(y, table)
        target = target.learned(y, kept, _rows(weights, kept))
    encoded = target.encode(y) if codes is None else codes
    is_new = preparation is None
    if preparation is None:
        hints = _hints(settings, table, holding.kinds)
        preparation = Preparation.learn(table.take(kept), table, hints, _rows(weights, kept), robust=not settings.plain)
    else:
        preparation.place(placement_of(settings))
        preparation.warn_of_left_out(table)
        preparation = preparation.with_spellings(table)

    if learns_from_target(preparation):
        width = target.outputs if encoded.ndim == 1 else encoded.shape[1]
        answers = Answers.of(_rows(encoded, kept), width, _rows(own_weights, kept), ties)
        if is_new:
            preparation, X = with_statistics(preparation, table.take(kept), answers)
        else:
            X = to_train_on(preparation, table.take(kept), answers)
    else:
        X = preparation.apply(table.take(kept), warn=not is_new)

    def part(matrix: Any, rows: Selection) -> Part:
        return Part(matrix, _rows(encoded, rows), _rows(weights, rows))

    validation = None if held is None else part(preparation.apply(table.take(held), warn=not is_new), held)
    if holding.own is not None:
        validation = _own_validation(holding.own, preparation, target, factors)
    prepared = TrainingRows(preparation, target, part(X, kept), validation, ties, factors, holding.own is not None)
    if not table.path:  # the commands have their own words for these
        _warn_of_copies(prepared.training, validation, preparation.learned_places)
        if isinstance(target, Numbers):
            warn_of_wild_targets(table, y)
    return prepared


def warn_of_wild_targets(table: Table, y: NDArray[Any]) -> None:
    for position, column in enumerate(y.T):
        if wild := wild_targets(column):
            row = wild[0] if table.row_numbers is None else table.row_numbers[wild[0]]
            place = f"row {row}, column {position} (counting from 0)"
            warnings.warn(f"y at {place} {wild[1]} If it is a mistake, leave such rows out.", stacklevel=1)


def _warn_of_copies(training: Part, validation: Part | None, skipped: slice) -> None:
    if validation is None or training.X.size > _MOST_CELLS_SEARCHED:
        return
    if not isinstance(training.X, np.ndarray) or not isinstance(validation.X, np.ndarray):
        return
    rows = rows_to_look_for(len(validation.y))
    copies = find_copies(training.X, training.y, validation.X[rows], validation.y[rows], rows, skipped)
    if copies.beyond_chance >= _NOTABLE_SHARE and copies.found.sum() >= 10:
        warnings.warn(
            f"{copies.in_words('validation')}, so the validation loss is too good, and early stopping may come late. "
            "If they repeat one record, remove them. sample_weight makes a row count more.",
            stacklevel=1,
        )


def _rows(array: Any, rows: Selection) -> Any:
    return array if array is None or rows is None else array[rows]


def _hints(settings: SharedSettings, table: Table, usual_kinds: Mapping[Any, str]) -> Hints:
    name, hints = settings.pretrained, hints_of(settings)
    embedder = None if name is None else TextEmbedder.pretrained(name, placement_of(settings))
    kinds = {**usual_kinds, **hints.kinds}
    return replace(hints, kinds=kinds, one_hot=bool(settings.plain) or table.legacy, embedder=embedder)


def _split(
    settings: SharedSettings, holding: Holding, count: int, weights: Any, codes: Any
) -> tuple[Selection, Selection]:
    if holding.seed is None:
        return None, None
    kept, held = holding.ties.split(count, settings.validation_fraction, holding.seed, codes)
    if len(held) and (weights is None or (weights[kept].any() and weights[held].any())):
        return kept, held
    if len(held) and holding.ties.in_time:
        raise InputError(f"The latest {len(held):,} rows are held out, and they or all others have a weight of 0.")
    if not holding.is_needed:
        return None, None
    raise InputError(
        f"A validation_fraction of {settings.validation_fraction} of these {count:,} rows leaves none "
        f"{'' if weights is None else 'with weight '}to validate on. Raise it, or set early_stopping=False."
    )


def _own_validation(rows: Labelled, preparation: Preparation, target: Target, factors: Any) -> Part:
    """The table is read as at prediction."""
    table, y, weights = rows
    if not preparation.matches_by_name(table) and len(table.names) != len(preparation.columns):
        raise InputError(f"{table.source} has {len(table.names):,} columns, and X has {len(preparation.columns):,}.")
    with in_validation():
        if isinstance(target, Numbers):
            target.require_domain(y, table)
        encoded = target.encode(y)
        weights = None if weights is None else arrays.as_weights(to_host(weights), table)
        weights = weights if factors is None else _with_class_weights(weights, factors, encoded)
    return Part(preparation.apply(table), encoded, weights)


@contextmanager
def in_validation() -> Iterator[None]:
    """Around checks whose messages speak of X and y."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the validation rows: {error}") from None


def _with_class_weights(weights: Any, factors: NDArray[np.float64], codes: Any) -> NDArray[np.float32]:
    return arrays.as_weights(factors[codes, None] * (1 if weights is None else weights), codes)


def class_weights(wanted: Any, classes: Classes, codes: Any, weights: Any) -> NDArray[np.float64]:
    labels = classes.labels.tolist()
    if isinstance(wanted, str) and wanted == "balanced":
        totals = np.bincount(codes, None if weights is None else weights[:, 0], len(labels))
        return totals.mean() / np.where(totals > 0, totals, 1)
    if not isinstance(wanted, Mapping):
        raise InputError(f"class_weight must be 'balanced' or a weight for each label, got {wanted!r}.")
    # A fold of a cross-validation may lack a class, so a stray label is a mistake only if a class goes unnamed too.
    if (strays := list(wanted.keys() - set(labels))) and set(labels) - wanted.keys():
        raise InputError(f"class_weight names {listed(strays)}, and the classes are {listed(labels)}.")
    for weight in wanted.values():
        require_number("Each of class_weight", weight)
    return np.array([wanted.get(label, 1.0) for label in labels], np.float64)
