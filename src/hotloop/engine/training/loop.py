"""The training loop: epochs of replayed steps, with a look at the loss every so often."""

import math
import time
from collections.abc import Callable, Hashable

from hotloop.backends.protocol import PlanTooLargeError
from hotloop.distributed import world
from hotloop.engine.feeds.examples import Examples
from hotloop.engine.network import Network
from hotloop.engine.training.progress import Epoch, Progress, Run
from hotloop.engine.training.step import Step, allocate_training_state, gradient_graph
from hotloop.engine.training.supervision import Supervisor
from hotloop.errors import DivergedError, InputError
from hotloop.nn import Loss
from hotloop.ops.random import mix_bits
from hotloop.optim import Optimizer

# Operations between two looks at the loss: roughly a quarter of a second. A count, not a time, so that runs repeat.
_OPERATIONS_PER_LOOK = {"cpu": 3e10, "cuda": 1e14}
_MOST_STEPS_PER_LOOK = {"cpu": 256, "cuda": 4096}


class Loop:
    """Holds the optimizer's state and the counts of steps and epochs, which carry on from one `fit` to the next.

    During a fit, the counts are those at the start of the epoch in hand.
    """

    def __init__(self, network: Network, loss: Loss, optimizer: Optimizer) -> None:
        self.network, self.loss, self.optimizer = network, loss, optimizer
        allocate_training_state(network, optimizer)
        self.steps = self.epochs = 0
        self.step: Step | None = None
        self._signature: Hashable = None

    def restore(self, steps: int, epochs: int, done: int, optimizer: Optimizer) -> None:
        """Goes back to `done` steps into the epoch that began at these counts."""
        self.network.backend.fill(self.network.buffers["step"], steps + done)
        self.steps, self.epochs, self.optimizer = steps, epochs, optimizer

    def prepare(self, examples: Examples, epochs: int) -> Step:
        """The step for these examples, ready to run their first batch in their own order."""
        self._start_epoch(examples, None)
        examples.ready(0)
        self._send_settings(self.steps + epochs * examples.steps)
        return self._compile(examples, epochs * examples.steps)

    def fit(
        self, examples: Examples, run: Run, shuffle: bool, progress: Progress, supervisor: Supervisor
    ) -> list[Epoch]:
        """Goes on with `run`. After a stop within an epoch, the last record is of that part of it."""
        planned = run.first_step + run.epochs * examples.steps
        try:
            self._begin(examples, run, shuffle, planned)  # so that compiling is off the first epoch's clock
            step, replay = self._record(examples, planned)
            with supervisor.catching_signals():
                while True:
                    began = time.perf_counter() - run.seconds
                    steps = self._begin(examples, run, shuffle, planned)
                    if (self.step, self._signature) != (step, examples.signature):
                        del step, replay  # frees the arena
                        step, replay = self._record(examples, planned)
                    stride = self._stride(step)
                    while True:
                        self._advance(examples, step, replay, run, min(steps, run.done + stride))
                        run.seconds = time.perf_counter() - began
                        share = run.done / steps
                        rate = share * examples.count / run.seconds
                        state = Epoch(len(run.history) + 1, run.loss / (share * examples.targets), run.seconds, rate)
                        if run.done >= steps:
                            break
                        progress.during(state, share)
                        if supervisor.within_epoch(run):
                            progress.after(state, share)
                            return [*run.history, state]
                    self.steps += steps
                    self.epochs += 1
                    run.history.append(state)
                    run.done, run.loss, run.seconds = 0, 0.0, 0.0
                    progress.after(state)
                    if supervisor.after_epoch(run):
                        return run.history
        except DivergedError:
            for slot in self.optimizer.slots:  # so that training can go on from weights that the caller has kept
                self.network.backend.fill(self.network.buffers[slot], 0)
            raise
        finally:  # an unfinished epoch has taken some of its steps, and the next fit must not repeat its shuffle
            taken = int(self.network.backend.read(self.network.buffers["step"])[0, 0])
            if taken > self.steps:
                self.epochs += 1
            self.steps = taken

    def _begin(self, examples: Examples, run: Run, shuffle: bool, planned_steps: int) -> int:
        """Makes the next batch of the epoch in hand ready, and returns that epoch's number of steps."""
        self._send_settings(planned_steps)
        with world().in_lockstep():
            shuffle_key = int(mix_bits(self.network.key, ~self.epochs)[0]) if shuffle else None
            steps = self._start_epoch(examples, shuffle_key)
            if run.done >= steps:
                raise InputError(f"The checkpoint is {run.done:,} steps into an epoch of only {steps:,}.")
            examples.ready(run.done)
        return steps

    def _record(self, examples: Examples, planned_steps: int) -> tuple[Step, Callable[[int], None]]:
        with world().in_lockstep():
            step = self._compile(examples, planned_steps - self.steps)
            return step, step.record(examples.tables)

    def _advance(self, examples: Examples, step: Step, replay: Callable[[int], None], run: Run, stop: int) -> None:
        """Runs the epoch's steps up to `stop`, and looks at their loss."""
        with world().in_lockstep():
            while run.done < stop:
                count = min(stop, examples.ready(run.done)) - run.done
                replay(count)
                run.done += count
            run.loss += step.take_loss()
        if not math.isfinite(run.loss):
            raise DivergedError(
                f"The loss became {run.loss} in epoch {len(run.history) + 1}, so training stopped. "
                "Lower the learning rate, set clip_norm, or scale the data."
            )

    def _stride(self, step: Step) -> int:
        """The steps between two looks at the loss."""
        device = self.network.backend.device
        return min(int(_OPERATIONS_PER_LOOK[device] / step.operations) + 1, _MOST_STEPS_PER_LOOK[device])

    def _compile(self, examples: Examples, runs: int) -> Step:
        known = self.step if self._signature == examples.signature else None
        if known is None or (not known.tuned and self.network.backend.wants_tuning(known.graph, runs)):
            self.step = self._signature = known = None  # frees the old arena first
            graph = gradient_graph(self.network, examples.batch(), self.loss)
            try:
                known = Step(self.network, self.optimizer, graph, examples.tables, runs)
            except PlanTooLargeError as error:
                raise error.advice(examples.capacity, examples.unit) from None
            self.step, self._signature = known, examples.signature
        known.clear()
        return known

    def _start_epoch(self, examples: Examples, key: int | None) -> int:
        self.network.set("first_step", self.steps)
        return examples.start_epoch(key)

    def _send_settings(self, planned_steps: int) -> None:
        for name, number in world().broadcast_object(self.optimizer.settings(planned_steps)).items():
            self.network.set(name, float(number))
