"""Which feed suits some data: rows or sequences, resident on the device or streamed through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.distributed import SINGLE_PROCESS, ProcessGroup, world
from hotloop.engine.feeds.examples import Examples, TableExamples
from hotloop.engine.feeds.member_examples import MemberExamples, ResidentRows, Splits
from hotloop.engine.feeds.sequence_examples import SequenceExamples
from hotloop.engine.feeds.streaming import StreamedExamples, streaming_budget
from hotloop.engine.feeds.targets import Target, targets_of
from hotloop.engine.network import Network

_ROWS_TO_SCORE_AT_ONCE = 1024


@dataclass(frozen=True)
class Feeding:
    """The trainer's settings for its batches. The methods take X as `read_inputs` gives it."""

    network: Network
    batch_size: int
    batch_tokens: int | None
    memory_budget: int | None

    def for_training(self, inputs: Sequence[Any], y: Any, sample_weight: Any) -> Examples:
        """Each rank takes its share of a batch. Rows on the host stream if they need to."""
        network = self.network
        targets = targets_of(network, network.objective.chosen(None), y, sample_weight)
        if all(isinstance(rows, np.ndarray) and len(rows) for rows in inputs):
            budget = streaming_budget(network, inputs, targets, self.batch_size, self.memory_budget)
            if budget is not None:
                return StreamedExamples(network, inputs, targets, self.batch_size, budget)
        return self._resident(inputs, targets, world())

    def for_members(
        self, inputs: Sequence[Any], y: Any, sample_weight: Any, splits: Any
    ) -> tuple[MemberExamples, MemberExamples | None]:
        """A pack's training examples and, if its splits hold rows out, those."""
        network = self.network
        parts = None if splits is None else Splits.of(splits, len(inputs[0]), *network.backend.member_axis)
        data = ResidentRows.of(network, inputs, targets_of(network, network.objective.chosen(None), y, sample_weight))
        training = MemberExamples(data, parts.training if parts else None, self.batch_size, world(), "training")
        if parts is None or parts.validation is None:
            return training, None
        batch_size = max(self.batch_size, _ROWS_TO_SCORE_AT_ONCE)
        return training, MemberExamples(data, parts.validation, batch_size, SINGLE_PROCESS, "validation")

    def held_out(self, inputs: Sequence[Any], y: Any, sample_weight: Any, output: str | None) -> Examples:
        """For the loss of one output, or with None of all. Each rank has whole batches."""
        targets = targets_of(self.network, self.network.objective.chosen(output), y, sample_weight)
        return self._resident(inputs, targets, SINGLE_PROCESS)

    def _resident(self, inputs: Sequence[Any], targets: Sequence[Target], group: ProcessGroup) -> Examples:
        if self.network.signature.sides:
            return SequenceExamples(self.network, inputs, targets, self.batch_size, self.batch_tokens, group)
        return TableExamples(self.network, inputs, targets, self.batch_size, group)
