"""From a caller's texts, labels and weights to the tokens that a classifier trains and validates on."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import as_weights, require_same_rows, to_host
from hotloop.data.sequences import Flat
from hotloop.data.splits import split_rows
from hotloop.errors import InputError
from hotloop.scoring.classes import Classes
from hotloop.text.classification.recipe import validation_share
from hotloop.text.pretrained.tokenizer import Tokenizer
from hotloop.text.subwords import as_lines


class Labelled(NamedTuple):
    texts: list[str]
    labels: NDArray[Any]
    weights: NDArray[np.float32] | None


class Examples(NamedTuple):
    """In the order in which a Trainer takes them."""

    X: tuple[Flat]
    y: NDArray[np.int32]
    weights: NDArray[np.float32] | None

    def select(self, rows: NDArray[Any]) -> Self:
        return type(self)((self.X[0].select(rows),), self.y[rows], None if self.weights is None else self.weights[rows])


def as_texts(X: Any) -> list[str]:
    """From a list, or from an array, a series or a frame of one column."""
    if hasattr(X, "__array__"):
        X = np.asarray(X, object)
        if X.shape[1:] not in ((), (1,)):
            raise InputError(
                f"X must be one column of texts, got shape {X.shape}. Choose that column, or join several."
            )
        X = X[:, 0] if X.ndim == 2 else X
    return as_lines(X, "X")


def as_labelled(X: Any, y: Any, sample_weight: Any = None) -> Labelled:
    if y is None:
        raise InputError("TextClassifier requires y to be passed, but the target y is None.")
    texts, labels = as_texts(X), Classes.read(y)
    require_same_rows(texts, labels, "y")
    if not texts:
        raise InputError("X and y have no rows.")
    return Labelled(texts, labels, None if sample_weight is None else as_weights(to_host(sample_weight), texts))


def tokenized(given: Labelled, classes: Classes, tokenizer: Tokenizer, limit: int) -> tuple[Examples, int]:
    """Those whose weight is above zero, and how many texts were cut to `limit` tokens."""
    codes = classes.encode(given.labels)
    tokens, cut = tokenizer.encode(given.texts, limit)
    examples = Examples((tokens,), codes, given.weights)
    return examples if given.weights is None else examples.select(np.flatnonzero(given.weights)), cut


def held_apart(examples: Examples, fraction: float | None, seed: int) -> tuple[Examples, Examples | None]:
    """Those to train on, and the same share of each class to validate on, if any."""
    count = len(examples.y)
    kept, held = split_rows(count, validation_share(count) if fraction is None else fraction, seed, examples.y)
    if len(held):
        return examples.select(kept), examples.select(held)
    if fraction:
        raise InputError(
            f"A validation_fraction of {fraction} of these {count:,} texts leaves none to validate on. Raise it, or "
            "set it to 0."
        )
    return examples, None
