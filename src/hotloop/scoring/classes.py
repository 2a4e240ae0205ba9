"""A classifier's labels: their encoding, its loss, its metrics and their saved form."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import is_missing, to_host
from hotloop.errors import InputError, require_number
from hotloop.messages import listed
from hotloop.scoring.formulas import auc, expit, log_softmax, logit, softmax
from hotloop.scoring.pieces import OutputPieces, Weights, mean_auc, mean_of, paired
from hotloop.storage.model_file import ModelFile

MAX_CLASSES = 65_536


@dataclass(frozen=True)
class Classes:
    """Labels of any type. Two classes take one output, the logit of the second, and more take one each.

    positive: of two classes, the number of the one that is looked for.
    threshold: the probability of that class from which it is predicted. With None, the likeliest class is.
    """

    labels: NDArray[Any]
    positive: int = 1
    threshold: float | None = None
    penalty_factor: ClassVar[float] = 1.0

    @staticmethod
    def read(y: Any) -> NDArray[Any]:
        """One label a row, none of them missing."""
        try:
            labels = np.asarray(to_host(y))
        except ValueError as error:
            raise InputError(f"y must hold one label a row: {error}") from error
        if labels.ndim == 0 or labels.shape[1:] not in ((), (1,)):
            advice = " Pass y.argmax(axis=1) if it is one-hot, or else use scikit-learn's MultiOutputClassifier."
            message = f"y must hold one label a row, got shape {labels.shape}."
            raise InputError(message + advice if labels.ndim == 2 else message)
        if labels.ndim == 2:
            from sklearn.exceptions import DataConversionWarning  # it is slow to import

            message = "A column-vector y was passed when a 1d array was expected. It is read as one label a row."
            warnings.warn(message, DataConversionWarning, stacklevel=1)
        cells = labels = labels.reshape(-1)
        if labels.dtype.kind == "U" and isinstance(y, list | tuple):  # NumPy has spelled a NaN among words as "nan"
            cells = np.array(y, object).reshape(-1)
        if cells.dtype.kind == "f":
            wrong = ~np.isfinite(cells) | (cells != np.floor(cells))
        elif cells.dtype.kind == "O":
            wrong = np.fromiter((is_missing(x) or (isinstance(x, float) and x % 1 != 0) for x in cells), bool)
        else:
            return labels
        if wrong.any():
            cell = cells[row := int(wrong.argmax())]
            rule = "a label in every row" if is_missing(cell) else "class labels, not continuous values"
            advice = "" if is_missing(cell) else " MLPRegressor predicts numbers."
            raise InputError(f"y must hold {rule}, got {cell} at row {row} (counting from 0).{advice}")
        return labels

    @classmethod
    def learn(cls, y: NDArray[Any]) -> Self:
        """The labels that occur, sorted."""
        try:  # with counts NumPy sorts, which on a few classes is several times faster than its hashing
            labels = np.array(sorted(set(y)), object) if y.dtype.kind == "O" else np.unique(y, return_counts=True)[0]
        except TypeError as error:
            raise InputError(f"The labels in y must be all text or all numbers: {error}.") from error
        if len(labels) == 1:
            raise InputError(f"The labels are all of one class, {listed(labels.tolist())}. A classifier needs two.")
        if len(labels) > MAX_CLASSES:
            raise InputError(f"There are {len(labels):,} different labels, and the limit is {MAX_CLASSES:,} classes.")
        return cls(labels)

    @property
    def outputs(self) -> int:
        return 1 if len(self.labels) == 2 else len(self.labels)

    @property
    def loss(self) -> str:
        return "binary_cross_entropy" if self.outputs == 1 else "cross_entropy"

    def encode(self, y: NDArray[Any]) -> NDArray[np.int32]:
        """Each row's class number."""
        are_numbers = y.dtype.kind in "biuf" and self.labels.dtype.kind in "biuf"
        if are_numbers and len(self.labels) == 2:
            second = y == self.labels[1]
            codes = second.astype(np.int32)
            unknown = ~second & (y != self.labels[0])
        elif are_numbers:
            codes = np.searchsorted(self.labels[:-1], y).astype(np.int32)
            unknown = self.labels[codes] != y
        else:
            numbers = {label: number for number, label in enumerate(self.labels.tolist())}
            codes = np.fromiter((numbers.get(label, -1) for label in y.tolist()), np.int32, len(y))
            unknown = codes < 0
        if unknown.any():
            row = int(unknown.argmax())
            raise InputError(
                f"y holds {listed(y[row : row + 1].tolist())} at row {row} (counting from 0), and the model's classes "
                f"are {listed(self.labels.tolist())}."
            )
        return codes

    def decode(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return self.labels[self._choices(outputs)]

    def truth(self, codes: NDArray[Any]) -> NDArray[Any]:
        """The y that was encoded."""
        return self.labels[codes]

    def margins(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        """Of two classes, the logit of the positive one."""
        return outputs[:, 0].astype(np.float64) * (1 if self.positive else -1)

    def probabilities(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        logits = outputs.astype(np.float64)
        return expit(logits * [-1, 1]) if self.outputs == 1 else softmax(logits)

    def columns(self, outputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Those that `hotloop predict` writes."""
        names = (f"probability_{label}" for label in self.labels.tolist())
        return {"prediction": self.decode(outputs), **dict(zip(names, self.probabilities(outputs).T, strict=True))}

    def row_losses(self, outputs: NDArray[Any], codes: NDArray[Any]) -> NDArray[np.float64]:
        logits = outputs.astype(np.float64)
        if self.outputs == 1:
            against = logits[:, 0] * (1 - 2 * codes)
            return np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))  # np.logaddexp is three times slower
        return -log_softmax(logits)[np.arange(len(codes)), codes]

    def metrics(self, pieces: OutputPieces, y: NDArray[Any], weights: Weights = None) -> dict[str, float]:
        codes = self.encode(y)
        rows = [(self.row_losses(outputs, own), self._choices(outputs)) for outputs, own in paired(pieces, codes)]
        losses, choices = map(np.concatenate, zip(*rows, strict=True))
        if np.count_nonzero(np.bincount(codes, weights)) == 1:
            area = math.nan
        elif self.outputs == 1:
            area = auc(codes, np.concatenate(list(pieces))[:, 0], weights)
        else:
            area = mean_auc(pieces, codes, losses, weights)
        scores = {"accuracy": mean_of(choices == codes, weights), "log_loss": mean_of(losses, weights), "auc": area}
        if self.threshold is not None:
            scores |= hit_rates(codes == self.positive, choices == self.positive, weights)
        return scores

    def saved(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        dtype = self.labels.dtype
        values = self.labels.astype(str) if dtype.kind in "SM" else self.labels
        saved = {"labels": values.tolist(), "dtype": dtype.kind if dtype.kind in "OSU" else dtype.name}
        return saved | {"positive": self.positive, "threshold": self.threshold}, {}

    @classmethod
    def restore(cls, file: ModelFile, outputs: int) -> Self:
        saved = file.header["target"]
        if np.dtype(saved["dtype"]).itemsize > 16:
            raise InputError(f"its labels are of type {saved['dtype']!r}.")
        classes = cls(np.array(saved["labels"], saved["dtype"]), saved.get("positive", 1), saved.get("threshold"))
        if classes.positive not in (0, 1):
            raise InputError(f"its positive class is number {classes.positive!r} of two.")
        if classes.threshold is not None:
            require_number("its threshold", classes.threshold, positive=True, below=1)
        if classes.labels.ndim != 1 or len(classes.labels) < 2 or classes.outputs != outputs:
            raise InputError(f"its labels do not match its {outputs:,} outputs.")
        return classes

    def _choices(self, outputs: NDArray[Any]) -> NDArray[np.intp]:
        if self.outputs > 1:
            return outputs.argmax(axis=1)
        if self.threshold is None:
            return (outputs[:, 0] > 0).astype(np.intp)
        return np.where(self.margins(outputs) >= logit(self.threshold), self.positive, 1 - self.positive)


def hit_rates(actual: NDArray[np.bool_], predicted: NDArray[np.bool_], weights: Weights = None) -> dict[str, float]:
    """Precision, recall and F1. One whose denominator is 0 is NaN."""
    hits, true, chosen = (mean_of(x, weights) for x in (actual & predicted, actual, predicted))
    totals = {"precision": chosen, "recall": true, "f1": (chosen + true) / 2}
    return {name: float(hits / total) if total else math.nan for name, total in totals.items()}
