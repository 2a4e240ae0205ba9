"""The weights that a classifier starts from: a published model's, with as much of a head as suits the labels."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.data.deferred import Deferred
from hotloop.errors import InputError
from hotloop.scoring.classes import Classes
from hotloop.storage.atomic import PathLike
from hotloop.text.classification.fitted import links_of
from hotloop.text.pretrained.config import Config
from hotloop.text.pretrained.model import Pretrained, open_pretrained


@dataclass(frozen=True)
class Start:
    """weights: those that are left out are drawn at random."""

    pretrained: Pretrained
    classes: Classes
    weights: dict[str, Deferred]
    has_new_head: bool = False


def as_published(name: PathLike, not_fitted: type[InputError]) -> Start:
    """A published classifier, with its labels in its own order. Any other model raises `not_fitted`."""
    pretrained, tensors = open_pretrained(name, partial(_require_classifier, not_fitted))
    pretrained.config.require("problem_type", "single_label_classification")
    labels = _labels(pretrained.config)
    if len(set(labels)) < max(2, len(labels)):
        raise InputError(f"{pretrained.name} has the labels {labels}, and a classifier needs two or more that differ.")
    weights = tensors.parameters(links_of(pretrained.architecture, len(labels)))
    return Start(pretrained, Classes(np.array(labels, object)), weights)


def for_classes(name: PathLike, classes: Classes) -> Start:
    """A published classifier keeps its head if it has just these labels. Otherwise the output layer is new.

    The layer before it is kept wherever there is one, such as BERT's pooler.
    """
    pretrained, tensors = open_pretrained(name)
    architecture, wanted = pretrained.architecture, list(map(str, classes.labels.tolist()))
    head, width = architecture.head, architecture.width
    hidden, output = head.hidden_links(width), head.output_links(width, len(wanted))
    weights = tensors.parameters(architecture.links()) | tensors.parameters(hidden if tensors.has(hidden) else [])
    labels = _labels(pretrained.config) if _is_classifier(pretrained.config) and tensors.has(output) else []
    if sorted(labels) != sorted(wanted):
        return Start(pretrained, classes, weights, has_new_head=True)
    order = np.array([labels.index(label) for label in wanted])
    weights |= {name: _with_columns(each, order) for name, each in tensors.parameters(output).items()}
    return Start(pretrained, classes, weights)


def _with_columns(parameter: Deferred, order: NDArray[Any]) -> Deferred:
    return Deferred(parameter.shape, lambda: parameter.read()[..., order])


def _require_classifier(not_fitted: type[InputError], pretrained: Pretrained) -> None:
    if not _is_classifier(pretrained.config):
        raise not_fitted(
            f"This TextClassifier is not fitted yet, and {pretrained.name} has no labels of its own for a text. Call "
            "fit first, or open a saved one with hl.load."
        )


def _is_classifier(config: Config) -> bool:
    """A model that labels each token has tensors of the same names, so only its config tells."""
    return "ForSequenceClassification" in str(config.get("architectures"))


def _labels(config: Config) -> list[str]:
    """A config that names none has the two of Transformers."""
    names = config.inner("id2label").settings or {"0": "LABEL_0", "1": "LABEL_1"}
    if names.keys() != set(map(str, range(len(names)))):
        raise InputError(f"id2label in {config.label} must name the classes from 0 up, got {dict(names)!r:.200}.")
    return [str(names[str(number)]) for number in range(len(names))]
