"""What a regressor predicts: one or more numbers a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.data.arrays import as_array, require_finite, to_host
from hotloop.errors import InputError, require_number
from hotloop.ir import Rows
from hotloop.nn.description import describe, rebuild
from hotloop.nn.losses import NOT_NEGATIVE, Domain
from hotloop.ops.memory import buffer
from hotloop.ops.oracle import evaluate
from hotloop.scoring.formulas import r2
from hotloop.scoring.pieces import OutputPieces, Weights, mean_of
from hotloop.storage.model_file import ModelFile, grouped
from hotloop.tables.columns.scaling import NotFiniteError, Scaler
from hotloop.tables.table import Selection, Table
from hotloop.tables.targets.intervals import Intervals

_SQUARED_ERROR = nn.SquaredError()
_LOSS_WORDS: dict[type, str] = {
    nn.SquaredError: "squared error",
    nn.AbsoluteError: "absolute error",
    nn.Huber: "Huber loss",
    nn.Quantile: "pinball loss",
    nn.Tweedie: "Tweedie loss",
}


def scaler_tensors(prefix: str, scaler: Scaler) -> dict[str, NDArray[Any]]:
    return grouped(prefix, {name: array for name, array in vars(scaler).items() if array is not None})


def read_scaler(file: ModelFile, prefix: str, width: int) -> Scaler:
    tensors = file.tensors
    bounds, shifts = tensors.get(f"{prefix}/bounds"), tensors.get(f"{prefix}/shifts")
    scaler = Scaler(tensors[f"{prefix}/mean"], tensors[f"{prefix}/scale"], bounds, shifts)
    bounds_fit = bounds is None or bounds.shape == (2, width)
    shifts_fit = shifts is None or (shifts.shape[:-1] == (2, width) and shifts.size > 0)
    if not (scaler.mean.shape == scaler.scale.shape == (width,) and bounds_fit and shifts_fit):
        raise InputError(f"its {prefix} statistics are not for {width:,} columns.")
    return scaler


@dataclass(frozen=True)
class Numbers:
    """One or more columns of numbers.

    The network learns them *encoded*: as `log(1 + y)` if `is_log`, and then through the `scaler`. Its outputs estimate
    the encoded y, or under a Tweedie loss the logarithm of that. Several quantiles take an output each.
    """

    scaler: Scaler
    loss: nn.Loss = _SQUARED_ERROR
    is_log: bool = False
    intervals: Intervals | None = None

    @staticmethod
    def read(y: Any) -> NDArray[Any]:
        """A matrix of finite numbers."""
        values = as_array(to_host(y), "y")
        matrix = values[:, None] if values.ndim == 1 else values
        if matrix.ndim != 2 or matrix.shape[1] == 0:
            raise InputError(f"y must hold one or more numbers a row, got shape {values.shape}.")
        require_finite(matrix, "y")
        return matrix

    def learned(self, y: NDArray[Any], rows: Selection, weights: NDArray[Any] | None) -> Self:
        """With the scaler of these rows, unless it has one. A loss that resists outliers gets a scale that does."""
        if len(self.scaler.mean):
            return self
        if self.quantiles and y.shape[1] > 1:
            raise InputError(f"Several quantiles are of one column of y, and this y has {y.shape[1]:,}.")
        robust = not isinstance(self.loss, nn.SquaredError | nn.Tweedie)
        scaler = Scaler.learn(self._logged(y), rows, weights, robust)[0]
        if isinstance(self.loss, nn.Tweedie):
            if not (scaler.mean > 0).all():
                raise InputError(f"y is 0 in all training rows, and the {self.loss_in_words} needs a mean above 0.")
            scaler = Scaler(np.zeros_like(scaler.mean), scaler.mean)
        return replace(self, scaler=scaler)

    @property
    def quantiles(self) -> tuple[float, ...]:
        """Empty unless a list of them is predicted."""
        return (
            self.loss.quantile if isinstance(self.loss, nn.Quantile) and isinstance(self.loss.quantile, tuple) else ()
        )

    @property
    def middle(self) -> int:
        """The place of the quantile that is nearest to the median."""
        return int(np.abs(np.array(self.quantiles) - 0.5).argmin())

    @property
    def outputs(self) -> int:
        return len(self.quantiles or self.scaler.mean)

    @property
    def penalty_factor(self) -> float:
        """scikit-learn weighs `alpha` against half the squared error."""
        return 2.0 if self.loss == _SQUARED_ERROR else 1.0

    @property
    def loss_in_words(self) -> str:
        if isinstance(self.loss, nn.Tweedie) and self.loss.power in (1, 2):
            return "Poisson loss" if self.loss.power == 1 else "gamma loss"
        return _LOSS_WORDS[type(self.loss)] + (" of log(1 + y)" if self.is_log else "")

    @property
    def domain(self) -> Domain | None:
        """If there is one, predictions and intervals are at least 0 too."""
        return NOT_NEGATIVE if self.is_log else self.loss.target_domain()

    def require_domain(self, y: NDArray[Any], table: Table | None = None) -> None:
        """`table` has the same rows, and knows where they are in a file or a larger table."""
        if self.domain is None or not (wrong := y < self.domain.least).any():
            return
        row = int(wrong.any(axis=1).argmax())
        place = f"row {row} (counting from 0)" if table is None else table.place_of_chosen(row)
        rule = f"{self.domain.words} for the {self.loss_in_words}"
        name = "The target" if table is not None and table.path else "y"
        raise InputError(f"{name} must hold {rule}, got {y[wrong][0]:g} at {place}.")

    def encode(self, y: NDArray[Any]) -> NDArray[np.float32]:
        self._require_width(y)
        self.require_domain(y)
        encoded = np.empty(y.shape, np.float32)
        try:
            self.scaler.apply(self._logged(y), None, encoded)
        except NotFiniteError:
            raise InputError("y must hold numbers that fit in fp32 once standardized.") from None
        return encoded

    def truth(self, encoded: NDArray[Any]) -> NDArray[np.float64]:
        """A matrix in y's units."""
        values = self.scaler.undo(encoded)
        values = np.expm1(values) if self.is_log else values
        return values if self.domain is None else np.maximum(values, 0)

    def decode(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        values = self.truth(self._estimates(outputs))
        return values if self.quantiles else flat(values)

    def points(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        """A matrix like y: of several quantiles, the middle one."""
        return self.truth(self._centres_and_keys(outputs)[0])

    def columns(self, outputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Those that `hotloop predict` writes."""
        quantiles = self.decode(outputs).T if self.quantiles else ()
        names = (f"quantile_{level}" for level in self.quantiles)
        return headed("prediction", flat(self.points(outputs))) | dict(zip(names, quantiles, strict=True))

    def with_intervals(self, outputs: NDArray[Any], encoded: NDArray[Any], disagreement: NDArray[Any] | None) -> Self:
        """From rows that were not trained on."""
        return replace(self, intervals=Intervals.learn(*self._centres_and_keys(outputs), encoded, disagreement))

    def disagreement(self, of_models: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
        """The variance of the encoded estimates among several models, from each one's outputs for the same rows."""
        return np.var([self._centres_and_keys(outputs)[0] for outputs in of_models], axis=0)

    def error_bounds(self, coverage: float) -> NDArray[np.float64]:
        """See `Intervals.error_bounds`."""
        require_number("coverage", coverage, positive=True, below=1)
        if self.intervals is None:
            raise InputError(
                "Intervals are calibrated on held-out rows, and this model has no record of any. Train it again with "
                "early stopping."
            )
        return self.intervals.error_bounds(coverage)

    def interval(self, outputs: NDArray[Any], coverage: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The lower and the upper ends, in y's shape."""
        low, high = self.error_bounds(coverage)
        centres, keys = self._centres_and_keys(outputs)
        spreads = cast(Intervals, self.intervals).spreads_at(keys)
        return flat(self.truth(centres + low * spreads)), flat(self.truth(centres + high * spreads))

    def row_losses(self, outputs: NDArray[Any], encoded: NDArray[Any]) -> NDArray[np.float64]:
        """By the ops that training uses, in float64."""
        given = {"outputs": outputs, "targets": encoded}
        tensors = (buffer(name, Rows(len(outputs), "rows"), array.shape[1]) for name, array in given.items())
        with np.errstate(over="ignore", invalid="ignore"):
            return evaluate([self.loss.of_rows(*tensors)], given)[0][:, 0]

    def metrics(self, pieces: OutputPieces, y: NDArray[Any], weights: Weights = None) -> dict[str, float]:
        self._require_width(y)
        outputs = np.concatenate(list(pieces))
        predicted = self.points(outputs)
        errors = predicted - y
        scores = {
            "r2": r2(y, predicted, weights) if len(y) > 1 else math.nan,
            "rmse": math.sqrt(mean_of(errors**2, weights)),
            "mae": mean_of(abs(errors), weights),
        }
        self.require_domain(y)
        if self.is_log:
            scores["rmsle"] = math.sqrt(mean_of((np.log1p(predicted) - self._logged(y)) ** 2, weights))
        if isinstance(self.loss, nn.Tweedie):
            scores["deviance"] = 2 * mean_of(self.row_losses(np.log(predicted), y), weights)
        if isinstance(self.loss, nn.Quantile):
            scores["pinball_loss"] = mean_of(self.row_losses(self.truth(self._estimates(outputs)), y), weights)
        return scores

    def saved(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        header = {"loss": describe(self.loss, nn), "is_log": self.is_log}
        return header, scaler_tensors("target", self.scaler) | (self.intervals.saved() if self.intervals else {})

    @classmethod
    def restore(cls, file: ModelFile, outputs: int) -> Self:
        saved = file.header["target"]
        loss = rebuild(saved["loss"], nn) if "loss" in saved else _SQUARED_ERROR
        if type(loss) not in _LOSS_WORDS:
            raise InputError(f"its loss is {loss!r}.")
        width = loss.target_width(outputs)
        return cls(read_scaler(file, "target", width), loss, bool(saved.get("is_log")), Intervals.restore(file, width))

    def _logged(self, y: NDArray[Any]) -> NDArray[Any]:
        return np.log1p(y, dtype=np.float64) if self.is_log else y

    def _estimates(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Of the encoded y. Sorting keeps quantiles from crossing, and never adds to their loss."""
        if isinstance(self.loss, nn.Tweedie):
            return np.exp(outputs, dtype=np.float64)
        return np.sort(outputs, axis=1) if self.quantiles else outputs

    def _centres_and_keys(self, outputs: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each column of y: its estimate, and what the size of the error is taken to depend on."""
        estimates = self._estimates(outputs)
        if len(self.quantiles) < 2:
            return estimates, estimates
        return estimates[:, [self.middle]], estimates[:, -1:] - estimates[:, :1]

    def _require_width(self, y: NDArray[Any]) -> None:
        if y.shape[1] != (width := len(self.scaler.mean)):
            raise InputError(f"The model was fitted on a y of {width} columns, and this one has {y.shape[1]}.")


def flat(matrix: NDArray[Any]) -> NDArray[Any]:
    """One column as a vector."""
    return matrix[:, 0] if matrix.shape[1] == 1 else matrix


def headed(name: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """A vector under this name, or a matrix's columns under it with their numbers."""
    return {name: values} if values.ndim == 1 else {f"{name}_{at}": x for at, x in enumerate(values.T, 1)}
