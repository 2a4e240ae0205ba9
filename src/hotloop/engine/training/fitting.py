"""One call of `fit`: a new run, or the rest of one from a checkpoint, on every rank."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray

from hotloop.backends.protocol import Graphs
from hotloop.distributed import world
from hotloop.engine.feeds.examples import Examples
from hotloop.engine.feeds.streaming import StreamedExamples
from hotloop.engine.training.average import SPARE
from hotloop.engine.training.best_epoch import BestEpoch, HasWeights, Scoring
from hotloop.engine.training.checkpoint import Checkpoint, differences, identity_of, open_checkpoint
from hotloop.engine.training.loop import Loop
from hotloop.engine.training.member_watch import MemberWatch
from hotloop.engine.training.progress import Epoch, Progress, Run, report
from hotloop.engine.training.supervision import Supervisor
from hotloop.errors import DivergedError, InputError, require_integer
from hotloop.storage.atomic import PathLike


@dataclass
class Fitting:
    """The arguments of `Trainer.fit`. They are checked, and the clock starts, before the data is touched."""

    epochs: int | None
    shuffle: bool
    verbose: bool
    on_epoch: Callable[[Epoch], object] | None
    checkpoint: PathLike | None
    resume: bool
    max_seconds: float | None
    target_loss: float | None

    def __post_init__(self) -> None:
        if self.epochs is not None:
            require_integer("epochs", self.epochs)
        if not isinstance(self.resume, bool):
            raise InputError(f"resume must be True or False, got {self.resume!r}. The file is given as checkpoint.")
        self._supervisor = Supervisor(world(), self.on_epoch, self.max_seconds, self.target_loss)
        self._best: BestEpoch | None = None
        self._watch: MemberWatch | None = None

    def validate(
        self, trainer: HasWeights, loss: Callable[[], float], held_out: Examples, patience: int | None
    ) -> None:
        """Makes the run look at `loss`, which is that of `held_out`, after each epoch, and keep the best weights."""
        self._best = self.on_epoch = self._supervisor.on_epoch = BestEpoch(
            trainer, loss, self.on_epoch, **self._keeping(held_out, patience)
        )

    def watch_members(
        self,
        loop: Loop,
        rows: NDArray[Any],
        loss: Callable[[], Any],
        held_out: Examples | None,
        patience: int | None,
        scoring: Scoring | None,
    ) -> MemberWatch:
        """The same for a pack, which needs it even if nothing is held out. `rows` are each member's in training."""
        validation_loss = None if held_out is None else loss
        keeping = self._keeping(held_out, patience)
        watch = MemberWatch(loop.network, rows, validation_loss, self.on_epoch, scoring=scoring, **keeping)
        self._watch = self.on_epoch = self._supervisor.on_epoch = watch
        return watch

    def carry_out(self, loop: Loop, examples: Examples, batch: object, seed: int, later: Graphs) -> list[Epoch]:
        """Trains, and returns the whole run's history. `batch` is the size that was asked for, in rows or tokens.

        later: as for `Loop.fit`.
        """
        train = partial(self._train, loop, examples, batch, seed, later)
        if self._best is None:
            return train() if self._watch is None else _with_best_weights(self._watch, train)
        with loop.update.weights.snapshots() as self._best.snapshot:
            history = _with_best_weights(self._best, train)
        if not self._best.kept_epoch:
            raise DivergedError(
                "The validation loss was never finite. Check the validation data and the learning rate."
            )
        return history

    def _keeping(self, held_out: Examples | None, patience: int | None) -> dict[str, Any]:
        if patience is not None:
            require_integer("patience", patience)
        return {
            "patience": patience - 1 if patience else math.inf,
            "fingerprint": None if self.checkpoint is None or held_out is None else held_out.fingerprint(),
            "verbose": self.verbose,
        }

    def _train(self, loop: Loop, examples: Examples, batch: object, seed: int, later: Graphs) -> list[Epoch]:
        group = world()
        run = Run(epochs=1, first_step=loop.updates)
        ended = False
        identity = {}
        if self.checkpoint is not None or group.size > 1:
            identity = identity_of(loop, examples, batch, seed, self.shuffle) | {"validates": self._best is not None}
        if self.checkpoint is not None:
            checkpoint = Checkpoint(self.checkpoint, loop, examples, identity, self.on_epoch)
            self._supervisor.keep_checkpoint(checkpoint.path, checkpoint.save)
        if self.resume:
            file = open_checkpoint(self.checkpoint)
            run, ended = checkpoint.restore(file)
        run.epochs = int(self.epochs or run.epochs)
        if group.size > 1:
            self._agree(loop, identity, (run.epochs, loop.steps + run.done, examples.layout, self.checkpoint is None))
        ended = any(group.all_gather(ended or self._supervisor.is_complete(run)))
        if self.verbose and self.resume:
            report(f"the run ended {run.place}" if ended else f"resuming {run.place}")
        if ended:
            loop.read_counts()
            return run.history
        if self.verbose and isinstance(examples, StreamedExamples):
            report(str(examples))
        if self.verbose and group.size > 1:
            report(f"training on {group.size} ranks")
        progress, tally = Progress(run.epochs, self.verbose), self._watch.losses.tally if self._watch else float
        return loop.fit(examples, run, self.shuffle, progress, self._supervisor, tally, later)

    @staticmethod
    def _agree(loop: Loop, identity: dict[str, object], plan: tuple[object, ...]) -> None:
        """Requires that all ranks were asked for the same run, and gives them rank 0's weights."""
        group, store = world(), loop.network.store
        answers = group.all_gather((identity, (*plan, loop.network.backend.device, loop.update.settings(0))))
        first_identity, first_plan = answers[0]
        for rank, (other_identity, other_plan) in enumerate(answers):
            different = differences(first_identity, other_identity)
            if not different and other_plan != first_plan:
                different = "another device or plan"
            if different:
                raise InputError(
                    f"Rank {rank} has {different} than rank 0. Give every rank the same model and all the data: each "
                    "takes its own share. To run each process by itself, set HOTLOOP_MPI=off."
                )
        for family in ("parameter", SPARE) if SPARE in store.families else ("parameter",):
            arrays = store.read(family)
            for array in arrays.values():
                group.broadcast(array)
            store.write(arrays, family)


def _with_best_weights(keeper: BestEpoch | MemberWatch, train: Callable[[], list[Epoch]]) -> list[Epoch]:
    try:
        return keeper.finish(train())
    except DivergedError:
        keeper.restore()
        raise
