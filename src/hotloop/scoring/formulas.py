"""Probabilities and scores in NumPy. SciPy and scikit-learn have them too, and take a second to import."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def expit(logits: ArrayLike) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(np.negative(logits, dtype=np.float64)))


def logit(probabilities: ArrayLike) -> NDArray[np.float64]:
    given = np.asarray(probabilities, np.float64)
    with np.errstate(divide="ignore"):
        return np.log(given / (1 - given))


def softmax(logits: NDArray[Any]) -> NDArray[Any]:
    """Of each row."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    """Of each row."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def auc(is_positive: NDArray[Any], scores: NDArray[Any], weights: NDArray[Any] | None = None) -> float:
    """The chance that a positive row has a higher score than a negative one. A tie counts half."""
    if np.isnan(scores).any():
        return np.nan
    levels = np.unique(scores, return_inverse=True)[1]
    each = np.ones(len(scores)) if weights is None else weights
    positive, negative = (np.bincount(levels, each * (is_positive == side)) for side in (True, False))
    return float(positive @ (np.cumsum(negative) - negative / 2) / (positive.sum() * negative.sum()))


def r2(y: NDArray[Any], predicted: NDArray[Any], weights: NDArray[Any] | None = None) -> float:
    """The mean over the columns. As in scikit-learn, a constant column scores 1 if it is met exactly, and else 0."""
    actual = y.astype(np.float64)
    error = np.average((actual - predicted) ** 2, axis=0, weights=weights)
    variance = np.average((actual - np.average(actual, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
    unexplained = np.divide(error, variance, out=(error != 0).astype(np.float64), where=variance != 0)
    return float(np.mean(1 - unexplained))


def ranks(matrix: NDArray[Any]) -> NDArray[np.float64]:
    """Down each column, from 1. Equal numbers get the mean of their ranks."""
    result = np.empty(matrix.shape)
    for place, column in enumerate(matrix.T):
        _, levels, counts = np.unique(column, return_inverse=True, return_counts=True)
        result[:, place] = (np.cumsum(counts) - (counts - 1) / 2)[levels]
    return result
