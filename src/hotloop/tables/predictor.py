"""A fitted model on a device: from a table or a prepared matrix to the network's outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.data.arrays import to_host
from hotloop.data.deferred import deferred
from hotloop.data.mapped import mapping_of
from hotloop.engine.trainer import Trainer
from hotloop.scoring.pieces import OutputPieces, Recomputed, in_pieces
from hotloop.tables.few_rows.in_float64 import Evaluator, in_float64
from hotloop.tables.fitted import Fitted
from hotloop.tables.large_tables import matrix_pieces, piece_rows, warning_once_a_column
from hotloop.tables.table import Table
from hotloop.tables.widening.trainer import WideTrainer, gains_by_widening, is_small

_MOST_ROWS_IN_FLOAT64 = 256


@dataclass(frozen=True)
class Predictor:
    """`trainer` holds the weights of `fitted`. `placement` has the device and the precision that were asked for."""

    fitted: Fitted
    placement: Mapping[str, Any]
    trainer: Trainer

    @classmethod
    def place(cls, fitted: Fitted, placement: Mapping[str, Any], at_once: bool = True) -> Self:
        """at_once: False leaves the weights on the host until they are first needed."""
        fitted.preparation.place(placement)
        is_wide = fitted.ensemble is None and gains_by_widening(fitted.network, placement)
        return cls(fitted, placement, _trainer_with(fitted, placement, is_wide, at_once))

    def pieces(self, table: Table) -> OutputPieces:
        return self._mixed(self.pieces_of_members(table))

    def pieces_of(self, matrix: Any, exactly: bool = True) -> OutputPieces:
        """BLAS rounds a row by its place in the batch. scikit-learn's tolerance for that is finer than fp32.

        exactly: takes a few rows on the CPU in float64 for that reason.
        """
        return self._mixed(self._of_members(matrix, exactly))

    def pieces_of_members(self, table: Table) -> OutputPieces:
        """With a first axis for the model's networks."""
        if mapping_of(table.data) is not None and len(table) > piece_rows(len(table.names)):
            return Recomputed(lambda: self._of_mapped(table))
        return self._of_members(self.fitted.preparation.apply(table))

    def _of_members(self, matrix: Any, exactly: bool = True) -> OutputPieces:
        if exactly and self.trainer.device == "cpu" and 0 < len(matrix) <= _MOST_ROWS_IN_FLOAT64:
            return [np.stack([outputs(to_host(matrix)) for outputs in self._in_float64])]
        count, outputs = self.trainer.members or 1, self.fitted.target.outputs
        trainer = self.trainer if is_small(matrix) else self.at_own_width

        def compute(rows: Any) -> NDArray[Any]:
            return to_host(trainer.predict(rows)).reshape(count, len(rows), outputs)

        return in_pieces(compute, matrix, count * outputs)

    @cached_property
    def at_own_width(self) -> Trainer:
        """For what a widened trainer cannot do: a large matrix, and training that goes on."""
        is_wide = isinstance(self.trainer, WideTrainer)
        return _trainer_with(self.fitted, self.placement, is_wide=False) if is_wide else self.trainer

    @cached_property
    def _in_float64(self) -> list[Evaluator]:
        return [in_float64(network, weights) for network, weights in self.fitted.networks()]

    def _of_mapped(self, table: Table) -> Iterator[NDArray[Any]]:
        with warning_once_a_column():
            for piece in matrix_pieces(table.data):
                yield from self._of_members(self.fitted.preparation.apply(piece))

    def _mixed(self, pieces: OutputPieces) -> OutputPieces:
        shares = self.fitted.shares

        def mean(outputs: NDArray[Any]) -> NDArray[Any]:
            return outputs[0] if len(shares) == 1 else np.tensordot(shares, outputs, 1)

        return list(map(mean, pieces)) if isinstance(pieces, list) else Recomputed(lambda: map(mean, pieces))


def _trainer_with(fitted: Fitted, placement: Mapping[str, Any], is_wide: bool, at_once: bool = True) -> Trainer:
    pack, width = fitted.ensemble and fitted.ensemble.networks, fitted.preparation.width
    options = {"batch_size": fitted.batch_size, "seed": 0, "members": len(pack) if pack else None, **placement}
    if is_wide:
        trainer: Trainer = WideTrainer(fitted.network, width, fitted.target.loss, **options)
    else:
        trainer = Trainer(pack or fitted.network, fitted.target.loss, **options)
    trainer.set_parameters(fitted.weights if is_wide else deferred(fitted.weights))
    return trainer.build(width) if at_once else trainer


def predicted_pieces(trainer: Trainer, matrix: Any, outputs: int) -> OutputPieces:
    return in_pieces(lambda rows: to_host(trainer.predict(rows)), matrix, outputs)
