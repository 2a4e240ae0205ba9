"""A fitted model on a device: from a table or a prepared matrix to the network's outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from hotloop.data.arrays import to_host
from hotloop.data.mapped import mapping_of
from hotloop.engine.trainer import Trainer
from hotloop.scoring.pieces import OutputPieces, Recomputed, in_pieces
from hotloop.tables.fitted import Fitted
from hotloop.tables.large_tables import matrix_pieces, piece_rows, warning_once_a_column
from hotloop.tables.table import Table

_MOST_ROWS_IN_FLOAT64 = 256


@dataclass(frozen=True)
class Predictor:
    """`trainer` holds the weights of `fitted`. `placement` has the device and the precision that were asked for."""

    fitted: Fitted
    placement: Mapping[str, Any]
    trainer: Trainer

    @classmethod
    def place(cls, fitted: Fitted, placement: Mapping[str, Any]) -> Self:
        fitted.preparation.place(placement)
        trainer = Trainer(fitted.network, fitted.target.loss, batch_size=fitted.batch_size, seed=0, **placement)
        trainer.set_parameters(fitted.weights)
        return cls(fitted, placement, trainer.build(fitted.preparation.width))

    def pieces(self, table: Table) -> OutputPieces:
        if mapping_of(table.data) is not None and len(table) > piece_rows(len(table.names)):
            return Recomputed(lambda: self._pieces_of_mapped(table))
        return self.pieces_of(self.fitted.preparation.apply(table))

    def pieces_of(self, matrix: Any) -> OutputPieces:
        """BLAS rounds a row by its place in the batch. scikit-learn's tolerance for that is finer than fp32."""
        if self.trainer.device == "cpu" and 0 < len(matrix) <= _MOST_ROWS_IN_FLOAT64:
            return [self.fitted.outputs_in_float64(to_host(matrix))]
        return predicted_pieces(self.trainer, matrix, self.fitted.target.outputs)

    def _pieces_of_mapped(self, table: Table) -> Iterator[NDArray[Any]]:
        with warning_once_a_column():
            for piece in matrix_pieces(table.data):
                yield from self.pieces_of(self.fitted.preparation.apply(piece))


def predicted_pieces(trainer: Trainer, matrix: Any, outputs: int) -> OutputPieces:
    return in_pieces(lambda rows: to_host(trainer.predict(rows)), matrix, outputs)
