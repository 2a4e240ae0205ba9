"""What a classifier predicts if a row may have several labels, or none."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import as_array, is_sparse, refuse_first, to_host
from hotloop.errors import InputError, require_number
from hotloop.scoring.classes import hit_rates
from hotloop.scoring.formulas import auc, expit, logit
from hotloop.scoring.pieces import OutputPieces, Weights, mean_of
from hotloop.storage.model_file import ModelFile


@dataclass(frozen=True)
class LabelSets:
    """y has a column of zeros and ones for each label, and the network an output: that label's logit.

    names: of the labels, as a frame's columns or a file's cells have them.
    thresholds: for each label, the probability from which it is predicted.
    separator: what stands between a row's labels in a file.
    """

    names: tuple[str, ...]
    thresholds: tuple[float, ...]
    separator: str = "|"

    loss: ClassVar[str] = "binary_cross_entropy"
    penalty_factor: ClassVar[float] = 1.0

    @staticmethod
    def suits(y: Any) -> bool:
        """Whether it is a matrix of several columns."""
        try:
            shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
        except ValueError:
            return False
        return len(shape) == 2 and shape[1] > 1

    @staticmethod
    def read(y: Any) -> NDArray[np.bool_]:
        rule = "a column of zeros and ones for each label, if it has several columns"
        try:
            matrix = as_array(y.toarray() if is_sparse(y) else to_host(y), "y")
        except InputError:
            raise InputError(f"y must hold {rule}. See scikit-learn's MultiLabelBinarizer.") from None
        if matrix.ndim != 2:
            raise InputError(f"The model has several labels a row, so y must be a matrix, got shape {matrix.shape}.")
        refuse_first((matrix != 0) & (matrix != 1), matrix, "y", rule)
        return matrix.astype(bool)

    @classmethod
    def learn(cls, y: Any) -> Self:
        """`y` is as the user gave it."""
        width = (y.shape if hasattr(y, "shape") else np.asarray(y).shape)[1]
        names = _names_of(y)
        return cls(names if len(set(names)) == width else tuple(map(str, range(width))), (0.5,) * width)

    def in_order(self, y: Any) -> Any:
        """A frame that has these labels in another order as a matrix in their own, and any other y as it is."""
        names = _names_of(y)
        if names == self.names or sorted(names) != sorted(self.names):
            return y
        return self.read(y)[:, list(map(names.index, self.names))]

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def labels(self) -> NDArray[np.str_]:
        return np.array(self.names)

    def encode(self, y: NDArray[Any]) -> NDArray[np.float32]:
        if y.shape[1] != self.outputs:
            raise InputError(f"The model was fitted on a y of {self.outputs} columns, and this one has {y.shape[1]}.")
        return y.astype(np.float32)

    def truth(self, encoded: NDArray[Any]) -> NDArray[np.int64]:
        return encoded.astype(np.int64)

    def decode(self, outputs: NDArray[Any]) -> NDArray[np.int64]:
        return (outputs >= logit(np.array(self.thresholds))).astype(np.int64)

    def probabilities(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        return expit(outputs.astype(np.float64))

    def columns(self, outputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Those that `hotloop predict` writes."""
        labels = self.labels
        joined = np.array([self.separator.join(labels[row]) for row in self.decode(outputs).astype(bool)], object)
        names = (f"probability_{name}" for name in self.names)
        return {"prediction": joined, **dict(zip(names, self.probabilities(outputs).T, strict=True))}

    def row_losses(self, outputs: NDArray[Any], encoded: NDArray[Any]) -> NDArray[np.float64]:
        logits = outputs.astype(np.float64)
        return (np.logaddexp(0, logits) - logits * encoded).mean(axis=1)

    def metrics(self, pieces: OutputPieces, y: NDArray[Any], weights: Weights = None) -> dict[str, float]:
        """Accuracy counts rows with all labels right. AUC is the mean over labels, and the rest pool them."""
        encoded, outputs = self.encode(y), np.concatenate(list(pieces))
        actual, predicted = encoded > 0, self.decode(outputs) > 0
        aucs = [
            auc(own, logits, weights)
            for own, logits in zip(actual.T, outputs.T, strict=True)
            if np.count_nonzero(np.bincount(own, weights)) == 2
        ]
        return {
            "accuracy": mean_of((actual == predicted).all(axis=1), weights),
            "log_loss": mean_of(self.row_losses(outputs, encoded), weights),
            "auc": float(np.mean(aucs)) if aucs else math.nan,
        } | hit_rates(actual, predicted, weights)

    def saved(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        return {"names": self.names, "thresholds": self.thresholds, "separator": self.separator}, {}

    @classmethod
    def restore(cls, file: ModelFile, outputs: int) -> Self:
        saved = file.header["target"]
        found = cls(tuple(map(str, saved["names"])), tuple(saved["thresholds"]), str(saved["separator"]))
        if not len(found.names) == len(found.thresholds) == outputs:
            raise InputError(f"its labels do not match its {outputs:,} outputs.")
        for threshold in found.thresholds:
            require_number("each of its thresholds", threshold, positive=True, below=1)
        return found


def _names_of(y: Any) -> tuple[str, ...]:
    """Of a frame's columns. An array has none."""
    return tuple(map(str, getattr(y, "column_names", getattr(y, "columns", ()))))
