"""`ensemble-train` in hotloop: a `Trainer` with members. All that is timed goes through its public interface."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import hotloop as hl
from hotloop import nn
from hotloop.bench.contests.ensemble.pack import Pack
from hotloop.bench.contests.ensemble.work import Weights, Work
from hotloop.bench.engines.native import DECLARED_STEPS, start_again


class HotloopPack(Pack):
    """A trainer's rates of dropout are fixed, so the steps without it are taken by a second one."""

    def __init__(self, work: Work, device: str, precision: str) -> None:
        super().__init__(work)
        self._placement: dict[str, Any] = {"device": device, "precision": precision}
        self._names = [f"{2 * layer}.{kind}" for layer in range(len(work.sizes.widths)) for kind in ("weight", "bias")]
        self.trainer = self._timed = self._new_trainer(work.dropouts)
        self._X, self._y = map(self.trainer.to_device, (work.X, work.y[:, None]))

    def reset(self, dropout: bool = True) -> None:
        self.trainer = self._timed if dropout else self._new_trainer(0 * self.work.dropouts)
        start_again(self.trainer, dict(zip(self._names, self.work.weights, strict=True)))

    def train(self, rows: NDArray[np.int32], epochs: int, shuffle: bool) -> NDArray[Any]:
        declared = DECLARED_STEPS // self.work.sizes.steps if self.trainer is self._timed else epochs
        splits = [(own, None) for own in rows]
        self.trainer.fit(
            self._X, self._y, declared, splits=splits, shuffle=shuffle, on_epoch=lambda x: x.epoch == epochs
        )
        return np.array(self.trainer.member_history.loss)

    def weights(self) -> Weights:
        parameters = self.trainer.parameters()
        return [parameters[name] for name in self._names]

    def steps(self) -> int:
        """The loop reads it from the device whenever a fit ends."""
        return int(self.trainer._loop.updates)

    def _new_trainer(self, dropouts: NDArray[np.float32]) -> Any:
        work, sizes = self.work, self.work.sizes
        models = [
            nn.Sequential(*(x for n in sizes.widths[1:] for x in (nn.Dense(n, "relu"), nn.Dropout(rate))), nn.Dense(1))
            for rate in dropouts.tolist()
        ]
        optimizers = [
            hl.optim.Muon(rate, weight_decay=decay, iterations=work.iterations)
            for rate, decay in zip(work.rates.tolist(), work.decays.tolist(), strict=True)
        ]
        options = {"members": sizes.members, "batch_size": sizes.batch, "seed": 0, **self._placement}
        return hl.Trainer(models, "squared_error", optimizers, **options).build(sizes.widths[0])
