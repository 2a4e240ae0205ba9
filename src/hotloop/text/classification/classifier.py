"""`hl.TextClassifier`, with the interface of scikit-learn's classifiers."""

from dataclasses import dataclass
from typing import Any

import sklearn.exceptions
from sklearn.base import BaseEstimator, ClassifierMixin

from hotloop.text import model
from hotloop.text.classification.model import ClassifierModel


class NotFittedError(model.NotFittedError, sklearn.exceptions.NotFittedError):
    """A classifier was used before `fit`, and its pretrained model has no labels of its own."""


@dataclass(eq=False, repr=False, kw_only=True)
class TextClassifier(ClassifierMixin, BaseEstimator, ClassifierModel):
    """Fine-tunes a pretrained Transformer to give each text a label. A published classifier predicts with no `fit`.

    X is a list, an array, a series or a one-column frame of strings. A setting that is None follows the sizes of the
    model and the data.

    pretrained: a name on the Hugging Face Hub, or a folder.
    epochs: the passes over the texts.
    batch_size: the texts in a step, on average. Batches are packed with equal numbers of tokens.
    learning_rate: AdamW's peak rate, between a warm-up and a linear decay. A new head learns up to ten times as fast.
    max_length: the most tokens in a text, by default the model's own limit. Longer ones are cut, with a warning.
    lora: trains only the head and additions of this rank, which end up merged into the weights. None trains all.
    validation_fraction: the share of each class that is held out to pick the best epoch. 0 keeps the last epoch.
    warm_start: makes `fit` go on from the fitted weights and classes, and not from the pretrained ones.
    random_state: decides the split, a new head, the shuffles and the dropout masks. None draws one.
    verbose: shows progress on standard error.
    device, precision, deterministic: as for `hl.Trainer`. They may be changed after `fit`.

    After `fit`, `summary_` holds the counts of texts, the settings as chosen, each epoch's losses, and the times.
    """

    _not_fitted = NotFittedError

    def __sklearn_is_fitted__(self) -> bool:
        try:
            return self._fitted is not None or self._as_published() is not None
        except NotFittedError:
            return False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle opens on the CPU, and the model moves to its own device when it is first used."""
        if self._fitted is None:
            return object.__new__, (type(self),), self.get_params()
        return type(self)._from_file, (self._as_file(), {"device": "cpu", "precision": "fp32"}, {}), self.get_params()
