"""The training loop: epochs of replayed steps, with a look at the loss every so often."""

import math
import time
from collections.abc import Callable, Hashable

from hotloop.backends.protocol import PlanTooLargeError
from hotloop.compiler.cost import work_of
from hotloop.errors import DivergedError
from hotloop.nn import Loss
from hotloop.ops.random import mix_bits
from hotloop.optim import Optimizer
from hotloop.training.examples import Examples
from hotloop.training.network import Network
from hotloop.training.progress import Epoch, Progress
from hotloop.training.step import Step, allocate_training_state, gradient_graph

# Operations between two looks at the loss: roughly a quarter of a second. A count, not a time, so that runs repeat.
_OPERATIONS_PER_LOOK = {"cpu": 3e10, "cuda": 1e14}
_MOST_STEPS_PER_LOOK = {"cpu": 256, "cuda": 4096}


class Loop:
    """Holds the optimizer's state and the step count, which carry on from one `fit` to the next."""

    def __init__(self, network: Network, loss: Loss, optimizer: Optimizer) -> None:
        self._network, self._loss, self.optimizer = network, loss, optimizer
        allocate_training_state(network, optimizer)
        self.steps = self.epochs = self._planned_steps = 0
        self.step: Step | None = None
        self._signature: Hashable = None

    def prepare(self, examples: Examples, epochs: int) -> Step:
        """The step for these examples, ready to run their first batch in their own order."""
        self._start_epoch(examples, None)
        runs = epochs * examples.steps
        self._planned_steps = self.steps + runs
        self._send_settings()
        known = self.step if self._signature == examples.signature else None
        if known is None or (not known.tuned and self._network.backend.wants_tuning(known.graph, runs)):
            self.step = self._signature = known = None  # frees the old arena first
            graph = gradient_graph(self._network, examples.batch(), self._loss)
            try:
                known = Step(self._network, self.optimizer, graph, examples.tables, runs)
            except PlanTooLargeError as error:
                raise error.advice(examples.capacity, examples.unit) from None
            self.step, self._signature = known, examples.signature
        known.clear()
        return known

    def fit(
        self, examples: Examples, epochs: int, shuffle: bool, progress: Progress, stop: Callable[[Epoch], object] | None
    ) -> list[Epoch]:
        step = self.prepare(examples, epochs)
        replay = step.record(examples.tables)
        self._start_epoch(examples, 0 if shuffle else None)  # compiles the shuffle before the clock starts
        device = self._network.backend.device
        stride = min(
            int(_OPERATIONS_PER_LOOK[device] / work_of(step.graph).operations) + 1, _MOST_STEPS_PER_LOOK[device]
        )
        history: list[Epoch] = []
        try:
            for number in range(1, epochs + 1):
                began, total = time.perf_counter(), 0.0
                self._send_settings()
                key = int(mix_bits(self._network.key, ~self.epochs)[0]) if shuffle else None
                steps = self._start_epoch(examples, key)
                for done in range(0, steps, stride):
                    replay(min(stride, steps - done))
                    total += step.take_loss()
                    if not math.isfinite(total):
                        raise DivergedError(
                            f"The loss became {total} in epoch {number}, so training stopped. "
                            "Lower the learning rate, set clip_norm, or scale the data."
                        )
                    share, seconds = min(1, (done + stride) / steps), time.perf_counter() - began
                    state = Epoch(number, total / (share * examples.targets), seconds, share * examples.count / seconds)
                    progress.during(state, share)
                self.steps += steps
                self.epochs += 1
                history.append(state)
                progress.after(state)
                if stop is not None and stop(state):
                    break
        finally:  # an interrupted epoch has taken some of its steps
            self.steps = int(self._network.backend.read(self._network.buffers["step"])[0, 0])
        return history

    def _start_epoch(self, examples: Examples, key: int | None) -> int:
        self._network.set("first_step", self.steps)
        return examples.start_epoch(key)

    def _send_settings(self) -> None:
        for name, number in self.optimizer.settings(self._planned_steps).items():
            self._network.set(name, float(number))
