"""What is minimized: a weighted sum with a term for each output that has a loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from hotloop.engine.signature import Output, in_words, label
from hotloop.errors import InputError, require_number
from hotloop.nn import Loss
from hotloop.nn.losses import as_loss


@dataclass(frozen=True)
class Term:
    """The loss of the output of this name. Rows whose target is `ignored`, which may be NaN, do not count."""

    name: str | None
    loss: Loss
    weight: float
    ignored: float | None


class Objective:
    """From the trainer's arguments `loss`, `loss_weights` and `ignore_label`."""

    def __init__(self, loss: Any, weights: Mapping[str, float] | None, ignore_label: Any) -> None:
        self.loss: Loss | dict[str, Loss] = _as_losses(loss)
        losses: Mapping[Any, Loss] = self.loss if isinstance(self.loss, dict) else {None: self.loss}
        weights = _by_output("loss_weights", {} if weights is None else weights, losses)
        labels = _by_output("ignore_label", ignore_label, losses) if isinstance(ignore_label, Mapping) else None
        self.terms: dict[str | None, Term] = {}
        for name in sorted(losses):  # so that the order of a dict changes no sum
            require_number(label("loss_weights", name), weights.get(name, 1))
            ignored = ignore_label if labels is None else labels.get(name)
            if ignored is not None and (isinstance(ignored, bool) or not isinstance(ignored, Real)):
                raise InputError(f"ignore_label must be a number, such as -100 or NaN, got {ignored!r}.")
            ignored = None if ignored is None else float(ignored)
            self.terms[name] = Term(name, losses[name], float(weights.get(name, 1)), ignored)

    def scored(self, outputs: Mapping[str | None, Output]) -> list[Output]:
        """The outputs that training may reach. A model of several needs no loss until it is trained."""
        if None in self.terms:
            return list(outputs.values())
        return [self.output_of(term, outputs) for term in self.terms.values()]

    @staticmethod
    def output_of(term: Term, outputs: Mapping[str | None, Output]) -> Output:
        if term.name is None and None not in outputs:
            raise InputError(f"The model returns {in_words(outputs)}, so loss must be a dict with some of those names.")
        if term.name not in outputs:
            raise InputError(f"There is a loss for {term.name!r}, and the model returns {in_words(outputs)}.")
        return outputs[term.name]

    def chosen(self, output: str | None) -> list[Term]:
        """The term of this output, with a weight of 1, or with None all terms."""
        if output is None:
            return list(self.terms.values())
        if not isinstance(output, str) or output not in self.terms:
            raise InputError(f"output must have a loss, got {output!r}. There is one for {in_words(self.terms)}.")
        return [replace(self.terms[output], weight=1.0)]

    def settings(self) -> list[list[Any]]:
        """For a file: the name, weight and ignored label of each term that has other than the defaults."""
        return [
            [x.name, x.weight, x.ignored if x.ignored is None or math.isfinite(x.ignored) else str(x.ignored)]
            for x in self.terms.values()
            if (x.weight, x.ignored) != (1, None)
        ]


def keywords_of(settings: list[list[Any]], loss: Any) -> dict[str, Any]:
    """The trainer's arguments for `Objective.settings`, less those of outputs that this loss has no term for."""
    names = loss if isinstance(loss, Mapping) else [None]
    weights = {name: weight for name, weight, _ in settings if name in names and name is not None}
    labels = {name: float(ignored) for name, _, ignored in settings if name in names and ignored is not None}
    return {"loss_weights": weights, "ignore_label": labels.get(None, labels)}


def _as_losses(loss: Any) -> Loss | dict[str, Loss]:
    if not isinstance(loss, Mapping):
        return as_loss(loss)
    if not loss or not all(isinstance(name, str) for name in loss):
        raise InputError(f"A dict of losses needs one or more, each under the name of an output, got {loss!r}.")
    return {name: as_loss(each) for name, each in loss.items()}


def _by_output(setting: str, given: Any, losses: Mapping[Any, Loss]) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"{setting} must be a dict by the names of outputs, got {given!r}.")
    for name in given:
        if name is None or name not in losses:
            raise InputError(f"{setting} has {name!r}, and there is a loss for {in_words(losses)}.")
    return given
