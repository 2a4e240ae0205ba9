"""The mean loss of examples that are not trained on. It is summed on the device, and one number comes back."""

from functools import partial
from typing import Any

import numpy as np

from hotloop.backends.protocol import PlanTooLargeError, Program
from hotloop.engine.feeds.examples import Examples
from hotloop.engine.feeds.member_examples import MemberExamples
from hotloop.engine.inference.memory import Recent
from hotloop.engine.network import Network
from hotloop.engine.signature import Returned, tensors_of
from hotloop.errors import InputError
from hotloop.ops import Tensor
from hotloop.ops.memory import add_to, buffer


class MeanLoss:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._programs: Recent[Program] = Recent()
        # A batch is drawn by the step count. This one is apart from the count of training steps.
        self._own = {name: network.backend.zeros((1, 1), np.int32) for name in ("step", "first_step")}
        self._own["loss"] = network.new_scalar(np.float32)

    def __call__(self, examples: Examples) -> Any:
        """A number, or in a pack an array with that of each member."""
        backend, steps = self._network.backend, examples.start_epoch(None)
        program = self._programs.get(examples.graph_key, partial(self._compile, examples))
        backend.fill(self._own["loss"], 0)
        for step in range(steps):
            backend.fill(self._own["step"], step)
            program.run(examples.tables)
        summed = self._network.read_scalar(self._own["loss"])
        if isinstance(summed, list):
            return np.array(summed) / (examples.counts if isinstance(examples, MemberExamples) else examples.targets)
        return summed / examples.targets

    def graph(self, examples: Examples) -> list[Tensor]:
        network, batch = self._network, examples.batch()

        def finish(returned: Returned) -> list[Tensor]:
            for name in {x.term.name for x in batch.scored} - tensors_of(returned).keys():
                raise InputError(f"The output {name!r} has a loss, so the model must return it out of training too.")
            return [add_to(buffer("loss"), batch.total_loss(returned))]

        return network.trace(batch.inputs, batch.live, finish, training=False)

    def _compile(self, examples: Examples) -> Program:
        try:
            return self._network.backend.compile(self.graph(examples), self._network.buffers | self._own)
        except PlanTooLargeError as error:
            raise error.advice(examples.capacity, examples.unit) from None
