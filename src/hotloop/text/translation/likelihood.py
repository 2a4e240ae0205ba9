"""How likely a translator finds given targets."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop import nn, ops
from hotloop.engine.trainer import Trainer
from hotloop.errors import require_number
from hotloop.ops import Tensor
from hotloop.text.files import Pairs
from hotloop.text.translation.corpus import encode, filled, line_numbers, respaced
from hotloop.text.translation.lines import Fitted, normalized

_INPUTS = {
    "source": nn.Input("ids", 1, sequences=True),
    "target": nn.Input("ids", 1, sequences=True),
    "following": nn.Input("ids", 1, aligned_with="target"),
}


@dataclass(frozen=True)
class _MeanLogProbability(nn.Layer):
    """Of each target's tokens. The logits stay on the device."""

    model: nn.Layer

    def forward(self, scope: nn.Scope, source: nn.Sequences, target: nn.Sequences, following: nn.Sequences) -> Tensor:
        logs = ops.log_softmax(self.model.forward(scope, source, target))
        return ops.pool(ops.row_sum(ops.where(ops.equal(ops.column_index(logs), following.ids), logs, 0)), target)


def score_pairs(fitted: Fitted, pairs: Pairs, length_penalty: float, **placement: Any) -> NDArray[np.float64]:
    """A pair with an empty or too long side gets NaN."""
    require_number("length_penalty", length_penalty, below=8)
    subwords, limit = fitted.subwords, fitted.max_length
    pairs = respaced(pairs, fitted.spacing)
    sides = [encode(subwords, lines, limit) for lines in (pairs.sources, pairs.targets)]
    complete = filled(pairs, "given")[0]
    too_long = complete & (np.maximum(*(side.lengths for side in sides)) > limit)
    if too_long.any():
        warnings.warn(f"A side of over {limit} tokens leaves {line_numbers(too_long)} with no score.", stacklevel=3)
    places = np.flatnonzero(complete & ~too_long)
    scores = np.full(len(complete), np.nan)
    if len(places):
        sources, targets = (side.select(places) for side in sides)
        X = {"source": subwords.closed(sources), "target": subwords.opened(targets)}
        trainer = Trainer(_MeanLogProbability(fitted.trainer.model), "mean", inputs=_INPUTS, seed=0, **placement)
        trainer.set_parameters(fitted.trainer.parameters())
        means = trainer.predict(X | {"following": subwords.closed(targets)})[:, 0]
        scores[places] = normalized(means * (targets.lengths + 1), targets.lengths, length_penalty)
    return scores
