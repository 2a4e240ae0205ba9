"""Losses. Each gives one number a row; the trainer takes their weighted mean."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

from hotloop import ops
from hotloop.errors import InputError, require_choice, require_number
from hotloop.ops import Tensor
from hotloop.ops.activations import below_row_max
from hotloop.ops.pointwise import equal
from hotloop.ops.tensor import column_index

_TINY = 1e-30  # stands for 0 under a logarithm


class Domain(NamedTuple):
    """The targets that a loss has a meaning for, in words and as bounds."""

    words: str
    least: float
    most: float = math.inf


NOT_NEGATIVE = Domain("numbers of at least 0", 0)


class Loss:
    """Base of all losses. A subclass defines `of_rows` from ops."""

    takes_classes: ClassVar[bool] = False  # targets are one class number a row, not one real number an output

    def target_domain(self) -> Domain | None:
        return None

    def target_width(self, outputs: int) -> int:
        """The columns of y for so many outputs. With 0 there is no y, and `of_rows` gets a 0 for its targets."""
        return 1 if self.takes_classes else outputs

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One column: each row's loss."""
        raise NotImplementedError

    def probabilities(self, outputs: Tensor) -> Tensor | None:
        """The probabilities that the outputs stand for under this loss, if they stand for any."""
        return None


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """The mean over outputs of `-y log(p) - (1 - y) log(1 - p)`, where `p = sigmoid(output)` and y is from 0 to 1.

    y is first moved the share `label_smoothing` of the way to one half.
    """

    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        require_number("label_smoothing", self.label_smoothing, below=1)

    def target_domain(self) -> Domain:
        return Domain("numbers from 0 to 1", 0, 1)

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.label_smoothing:
            targets = targets * (1 - self.label_smoothing) + self.label_smoothing / 2
        return ops.row_mean(ops.softplus(outputs) - outputs * targets)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return ops.sigmoid(outputs)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """`-sum(q log softmax(outputs))`. q spreads `label_smoothing` evenly and puts the rest on the row's class."""

    label_smoothing: float = 0.0
    takes_classes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_number("label_smoothing", self.label_smoothing, below=1)

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        shifted = below_row_max(outputs)
        share = self.label_smoothing / outputs.width
        wanted = ops.where(equal(column_index(outputs.width), targets), 1 - self.label_smoothing + share, share)
        return ops.log(ops.row_sum(ops.exp(shifted))) - ops.row_sum(shifted * wanted)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return ops.softmax(outputs)


@dataclass(frozen=True)
class SquaredError(Loss):
    """The mean over outputs of `(output - y)²`."""

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ops.row_mean((outputs - targets) ** 2)


@dataclass(frozen=True)
class AbsoluteError(Loss):
    """The mean over outputs of `|output - y|`."""

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ops.row_mean(abs(outputs - targets))


@dataclass(frozen=True)
class Huber(Loss):
    """The mean over outputs of `e² / 2` for an error e within ±delta, and `delta (|e| - delta / 2)` beyond."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        require_number("delta", self.delta, positive=True)

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        error = abs(outputs - targets)
        return ops.row_mean(ops.where(error < self.delta, 0.5 * error**2, self.delta * (error - 0.5 * self.delta)))


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss: the mean over outputs of `q e` for an error `e = y - output` above 0, and else `(q - 1) e`.

    quantile: q, or a rising list with that of each output. y is then one column.
    """

    quantile: float | tuple[float, ...] = 0.5

    def __post_init__(self) -> None:
        is_list = isinstance(self.quantile, Iterable) and not isinstance(self.quantile, str)
        levels: list[Any] = list(self.quantile) if is_list else [self.quantile]  # type: ignore[arg-type]
        for level in levels:
            require_number("quantile", level, positive=True, below=1)
        if not levels or any(low >= high for low, high in pairwise(levels)):
            raise InputError(f"quantile must be one number, or several in rising order, got {self.quantile!r}.")
        object.__setattr__(self, "quantile", tuple(map(float, levels)) if is_list else float(levels[0]))

    def target_width(self, outputs: int) -> int:
        if isinstance(self.quantile, tuple) and len(self.quantile) != outputs:
            raise InputError(f"{len(self.quantile)} quantiles need as many outputs, and the model has {outputs}.")
        return 1 if isinstance(self.quantile, tuple) else outputs

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        error = targets - outputs
        level = ops.constant(self.quantile) if isinstance(self.quantile, tuple) else self.quantile
        return ops.row_mean(error * level + ops.relu(-error))


@dataclass(frozen=True)
class Tweedie(Loss):
    """The mean over outputs of half the Tweedie deviance between y and `exp(output)`, which is its predicted mean.

    power: 1 is the Poisson deviance, for counts. 2 is the gamma deviance, for amounts above 0. Those between are for
        amounts that are often 0.
    """

    power: float = 1.5

    def __post_init__(self) -> None:
        require_number("power", self.power)
        if not 1 <= self.power <= 2:
            raise InputError(f"power must be a number from 1 to 2, got {self.power!r}.")

    def target_domain(self) -> Domain:
        return Domain("numbers above 0", _TINY) if self.power == 2 else NOT_NEGATIVE

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        log_y = ops.log(ops.maximum(targets, _TINY))
        if self.power == 1:
            return ops.row_mean(targets * (log_y - outputs - 1) + ops.exp(outputs))
        if self.power == 2:
            return ops.row_mean(ops.exp(log_y - outputs) - (log_y - outputs) - 1)
        a, b = 1 - float(self.power), 2 - float(self.power)
        of_y_alone = ops.where(targets > 0, ops.exp(b * log_y), 0.0) / (a * b)
        return ops.row_mean(of_y_alone - targets * ops.exp(a * outputs) / a + ops.exp(b * outputs) / b)


@dataclass(frozen=True)
class Mean(Loss):
    """The mean of the outputs themselves, with no y: for a loss or a penalty that the model computes."""

    def target_width(self, outputs: int) -> int:
        return 0

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ops.row_mean(outputs)


LOSSES: dict[str, Loss] = {
    "binary_cross_entropy": BinaryCrossEntropy(),
    "cross_entropy": CrossEntropy(),
    "squared_error": SquaredError(),
    "absolute_error": AbsoluteError(),
    "huber": Huber(),
    "quantile": Quantile(),
    "poisson": Tweedie(1),
    "gamma": Tweedie(2),
    "tweedie": Tweedie(),
    "mean": Mean(),
}


def as_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        return loss
    require_choice("loss", loss, LOSSES)
    return LOSSES[loss]
