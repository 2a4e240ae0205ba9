"""The caller's y and sample_weight: for each term of the loss, a table of targets and a table of weights.

Everything that says how much a row counts ends in its weight. An ignored label has a weight of 0, and the weights of a
term are scaled so that its sum over the data, divided by the data's `counted` rows, is its weighted mean. A batch
divides by its own number of counted rows. So a row weighs the same in whichever batch, accumulation or rank it falls.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data import arrays
from hotloop.data.sequences import Flat, flatten, is_list_of_sequences
from hotloop.engine.feeds.inputs import count_of, require_aligned
from hotloop.engine.network import Network
from hotloop.engine.objective import Term
from hotloop.engine.signature import Output, in_words, label
from hotloop.errors import InputError, require_integer
from hotloop.ir import DType


@dataclass(frozen=True)
class Target:
    """What one term of the loss compares its output with, as the caller gave it. `width` is 0 if it needs nothing."""

    number: int
    term: Term
    output: Output
    width: int
    y: Any
    weights: Any
    weights_name: str

    @property
    def name(self) -> str:
        return label("y", self.term.name)

    @property
    def dtype(self) -> DType:
        return DType.INT if self.term.loss.takes_classes else DType.REAL

    @property
    def ignores(self) -> bool:
        return self.term.ignored is not None and self.width > 0

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.ignores

    def table(self, holding: str) -> str:
        """The name of its "targets", its "weights" for each example, or its "token weights" on the device."""
        return f"{holding} {self.number}" if self.number else holding

    def checked(self, y: Any, span: str = "", offsets: Any = None) -> tuple[Any, NDArray[np.bool_] | None]:
        """Some targets as contiguous rows and, if a label is ignored, one column that says which rows count."""
        name, loss, outputs = self.name + span, self.term.loss, self.output.width
        if loss.takes_classes and outputs == 1:
            raise InputError(
                'Cross-entropy needs an output for each class. For one output, use "binary_cross_entropy".'
            )
        rows = arrays.as_rows(y, name, column_allowed=True)
        if rows.shape[1] != self.width:
            raise InputError(f"{self._width_rule()}, got {rows.shape[1]}.")
        rows, kept = self.without_ignored(rows, name, offsets)
        if loss.takes_classes:
            return arrays.as_ids(rows, name, [range(outputs)] * self.width, "a class number", offsets), kept
        matrix = arrays.as_matrix(rows, name)
        if (domain := loss.target_domain()) is not None:
            arrays.require_within(matrix, name, domain.words, domain.least, domain.most, offsets)
        arrays.require_finite(matrix, name, offsets)
        return matrix, kept

    def without_ignored(self, rows: Any, name: str, offsets: Any = None) -> tuple[Any, NDArray[np.bool_] | None]:
        """An ignored label gives way to a harmless one, since a weight of 0 would not undo an infinite loss."""
        ignored = self.term.ignored
        if ignored is None:
            return rows, None
        marked = rows != rows if math.isnan(ignored) else rows == ignored  # only NaN differs from itself
        dropped = marked.all(1, keepdims=True)
        rule = "ignore_label in all of a row's columns or in none"
        arrays.refuse_first(marked & ~dropped, rows, name, rule, offsets)
        rows = rows.astype(np.result_type(rows.dtype, np.int8 if self.dtype is DType.INT else np.float32))
        rows[marked] = 0 if self.dtype is DType.INT else 0.5
        return rows, arrays.on_host(~dropped)

    def _width_rule(self) -> str:
        if self.term.loss.takes_classes and self.width == 1:
            return f"{self.name} must hold one class number a row"
        if self.width == self.output.width:
            owner = "The model" if self.term.name is None else f"The model's {self.term.name!r}"
            return f"{owner} has {self.width} outputs, so {self.name} needs as many columns"
        return f"{type(self.term.loss).__name__} takes {self.width} columns of {self.name}"


def targets_of(network: Network, terms: Sequence[Term], y: Any, sample_weight: Any) -> list[Target]:
    """Deals y and sample_weight out to the terms."""
    objective, targets = network.objective, []
    outputs = [objective.output_of(term, network.training_outputs) for term in terms]
    if None not in objective.terms and not isinstance(y, Mapping | None):
        raise InputError(f"There are losses for {in_words(objective.terms)}, so y must be a dict by those names.")
    for name, given in (("y", y), ("sample_weight", sample_weight)):
        for key in given if isinstance(given, Mapping) else ():
            if key is None or key not in objective.terms:
                raise InputError(f"{name} has {key!r}, and there is a loss for {in_words(objective.terms)}.")
    for number, (term, output) in enumerate(zip(terms, outputs, strict=True)):
        owner, name = type(term.loss).__name__, label("y", term.name)
        width = term.loss.target_width(output.width)
        require_integer(f"{owner}.target_width", width, least=0)
        own = y.get(term.name) if isinstance(y, Mapping) else y
        if (own is None) != (width == 0):
            rule = f"takes no targets, so leave {name} out" if width == 0 else f"needs targets, and {name} is missing"
            raise InputError(f"The loss {owner} {rule}.")
        weights, key = sample_weight, None
        if isinstance(sample_weight, Mapping):
            weights, key = sample_weight.get(term.name), term.name
        targets.append(Target(number, term, output, int(width), own, weights, label("sample_weight", key)))
    return targets


def counted_side(targets: Sequence[Target]) -> int | None:
    """The side whose tokens a loss is averaged over. With None it is averaged over the examples."""
    sides = {target.output.side for target in targets}
    return sides.pop() if len(sides) == 1 else None


def target_tables(network: Network, inputs: Sequence[Any], targets: Sequence[Target]) -> dict[str, Any]:
    """All of the targets and weights, checked and by their names on the device."""
    tables: dict[str, Any] = {}
    any_counts = False
    for target in targets:
        tokens = _Tokens.of(network, inputs, target.output.side)
        kept = None
        if target.width:
            y = target.y if tokens is None else tokens.read(target.y, target.name, "a target")
            matrix, kept = target.checked(y, offsets=None if tokens is None else tokens.flat.offsets)
            if tokens is None:
                arrays.require_same_rows(range(count_of(inputs[0])), matrix, target.name)
            tables[target.table("targets")] = matrix
        weights, for_tokens = _weights(target, kept, tokens, count_of(inputs[0]))
        any_counts = any_counts or kept is None or bool(weights.any())
        if network.signature.sides:
            lengths = None if tokens is None or for_tokens else tokens.flat.lengths
            is_counted = target.output.side == counted_side(targets)
            share = 1.0 if is_counted or tokens is None else len(tokens.flat.values) / len(tokens.flat.lengths)
            weights = _for_counted_rows(target, weights, lengths, share)
        if weights is not None:
            tables[target.table("token weights" if for_tokens else "weights")] = weights
    if not any_counts:
        warn_that_nothing_counts()
    return tables


def warn_that_nothing_counts() -> None:
    warnings.warn("Every label is ignored or has a weight of 0, so the loss is 0.", stacklevel=2)


@dataclass(frozen=True)
class _Tokens:
    """The sequences that an output has a row for each token of."""

    flat: Flat
    name: str

    @classmethod
    def of(cls, network: Network, inputs: Sequence[Any], side: int | None) -> "_Tokens | None":
        if side is None:
            return None
        number = network.signature.sides[side]
        return cls(inputs[number], network.signature.fields[number].label)

    def read(self, given: Any, name: str, what: str) -> Any:
        flat = flatten(given, name)
        require_aligned(flat, name, self.flat, self.name, what)
        if not len(flat.values):
            raise InputError(f"{name} has no targets to train on.")
        return flat.values


def _weights(target: Target, kept: Any, tokens: _Tokens | None, count: int) -> tuple[Any, bool]:
    """One column with a mean of 1, or of zeros, or None. And whether it has a row for each token."""
    given, name, weights = target.weights, target.weights_name, None
    for_tokens = tokens is not None and _has_one_for_each_token(given)
    if tokens is not None and for_tokens:
        weights = arrays.as_weight_column(tokens.read(given, name, "a weight"), name, tokens.flat.offsets)
    elif given is not None:
        if is_list_of_sequences(given) and _has_one_for_each_token(given):
            advice = "Give weights for each token in a dict, under the name of an output for each token"
            raise InputError(f"{name} must hold one number a row for {target.name}, got sequences. {advice}.")
        weights = arrays.as_weight_column(given, name)
        arrays.require_same_rows(range(count), weights, name)
    if kept is None:
        return None if weights is None else arrays.with_mean_of_one(weights, name), for_tokens
    if weights is not None and tokens is not None and not for_tokens:
        weights = arrays.on_host(weights).repeat(tokens.flat.lengths, 0)
    weights = kept.astype(np.float32) if weights is None else arrays.on_host(weights) * kept
    return arrays.with_mean_of_one(weights, name) if weights.any() else weights, tokens is not None


def _has_one_for_each_token(weights: Any) -> bool:
    """One column holds a weight for each sequence."""
    if is_list_of_sequences(weights):
        return any(np.shape(x) != (1,) for x in weights)
    shape = getattr(weights, "shape", ())
    return isinstance(weights, Flat) or (len(shape) > 1 and tuple(shape[1:]) != (1,))


def _for_counted_rows(target: Target, weights: Any, lengths: NDArray[Any] | None, share: float) -> Any:
    """Scales the weights so that their sum over the output's rows is the number of counted rows.

    lengths: the output's rows for each weight, if that is not one.
    share: the output's rows for each counted row.
    """
    if lengths is not None and not lengths.any():
        raise InputError(f"X has no tokens for {target.name} to train on.")
    if weights is None:
        return None if lengths is None or share == 1 else np.full((len(lengths), 1), 1 / share, np.float32)
    weights = arrays.on_host(weights)
    mean = float(np.average(weights[:, 0], weights=np.ones(len(weights), np.int64) if lengths is None else lengths))
    if mean == 0 and not target.ignores:
        raise InputError(f"{target.weights_name} must be above zero for a sequence that has targets.")
    return weights / np.float32(mean * share or 1)
