"""Losses. Each gives one number a row; the trainer takes their weighted mean."""

from dataclasses import dataclass
from typing import ClassVar

from hotloop import ops
from hotloop.errors import require_choice, require_number
from hotloop.ops import Tensor
from hotloop.ops.activations import below_row_max
from hotloop.ops.pointwise import equal
from hotloop.ops.tensor import column_index


class Loss:
    """Base of all losses. A subclass defines `of_rows` from ops."""

    takes_classes: ClassVar[bool] = False  # targets are one class number a row, not one real number an output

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
class Huber(Loss):
    """The mean over outputs of `e² / 2` for an error e within ±delta, and `delta (|e| - delta / 2)` beyond."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        require_number("delta", self.delta, positive=True)

    def of_rows(self, outputs: Tensor, targets: Tensor) -> Tensor:
        error = abs(outputs - targets)
        return ops.row_mean(ops.where(error < self.delta, 0.5 * error**2, self.delta * (error - 0.5 * self.delta)))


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
    "huber": Huber(),
    "mean": Mean(),
}


def as_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        return loss
    require_choice("loss", loss, LOSSES)
    return LOSSES[loss]
