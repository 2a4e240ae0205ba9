"""What a regressor predicts: one or more numbers a row."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from hotloop.data.arrays import as_array, require_finite, to_host
from hotloop.errors import InputError
from hotloop.scoring.pieces import OutputPieces
from hotloop.storage.model_file import ModelFile, grouped
from hotloop.tables.columns.scaling import NotFiniteError, Scaler
from hotloop.tables.table import Selection


def scaler_tensors(prefix: str, scaler: Scaler) -> dict[str, NDArray[Any]]:
    return grouped(prefix, {name: array for name, array in vars(scaler).items() if array is not None})


def read_scaler(file: ModelFile, prefix: str, width: int) -> Scaler:
    tensors = file.tensors
    scaler = Scaler(tensors[f"{prefix}/mean"], tensors[f"{prefix}/scale"], tensors.get(f"{prefix}/bounds"))
    bounds_fit = scaler.bounds is None or scaler.bounds.shape == (2, width)
    if not scaler.mean.shape == scaler.scale.shape == (width,) or not bounds_fit:
        raise InputError(f"its {prefix} statistics are not for {width:,} columns.")
    return scaler


@dataclass(frozen=True)
class Numbers:
    """One or more columns of numbers, which the network learns in standardized form."""

    scaler: Scaler
    loss: ClassVar[str] = "squared_error"
    penalty_factor: ClassVar[float] = 2.0  # scikit-learn weighs `alpha` against half the squared error

    @staticmethod
    def read(y: Any) -> NDArray[Any]:
        """A matrix of finite numbers."""
        values = as_array(to_host(y), "y")
        matrix = values[:, None] if values.ndim == 1 else values
        if matrix.ndim != 2 or matrix.shape[1] == 0:
            raise InputError(f"y must hold one or more numbers a row, got shape {values.shape}.")
        require_finite(matrix, "y")
        return matrix

    @classmethod
    def learn(cls, y: NDArray[Any], rows: Selection, weights: NDArray[Any] | None) -> Self:
        return cls(Scaler.learn(y, rows, weights)[0])

    @property
    def outputs(self) -> int:
        return len(self.scaler.mean)

    def encode(self, y: NDArray[Any]) -> NDArray[np.float32]:
        self._require_width(y)
        encoded = np.empty(y.shape, np.float32)
        try:
            self.scaler.apply(y, None, encoded)
        except NotFiniteError:
            raise InputError("y must hold numbers that fit in fp32 once standardized.") from None
        return encoded

    def decode(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        values = self.scaler.undo(outputs)
        return values[:, 0] if self.outputs == 1 else values

    def row_losses(self, outputs: NDArray[Any], encoded: NDArray[Any]) -> NDArray[np.float64]:
        return np.square(outputs.astype(np.float64) - encoded).mean(axis=1)

    def metrics(self, pieces: OutputPieces, y: NDArray[Any]) -> dict[str, float]:
        self._require_width(y)
        predicted = self.scaler.undo(np.concatenate(list(pieces)))
        r2 = metrics.r2_score(y, predicted) if len(y) > 1 else math.nan
        errors = predicted - y
        return {"r2": float(r2), "rmse": math.sqrt(np.mean(errors**2)), "mae": float(np.mean(np.abs(errors)))}

    def saved(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        return {}, scaler_tensors("target", self.scaler)

    @classmethod
    def restore(cls, file: ModelFile, outputs: int) -> Self:
        return cls(read_scaler(file, "target", outputs))

    def _require_width(self, y: NDArray[Any]) -> None:
        if y.shape[1] != self.outputs:
            raise InputError(f"The model was fitted on a y of {self.outputs} columns, and this one has {y.shape[1]}.")
