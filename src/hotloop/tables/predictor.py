"""A fitted model on a device: from a table or a prepared matrix to the network's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.data.mapped import mapping_of
from hotloop.engine.trainer import Trainer
from hotloop.tables.fitted import Fitted
from hotloop.tables.large_tables import matrix_pieces, piece_rows, warning_once_a_column
from hotloop.tables.table import Table, to_host

_MOST_ROWS_IN_FLOAT64 = 256


@dataclass(frozen=True)
class Predictor:
    """`trainer` holds the weights of `fitted`. `placement` has the device and the precision that were asked for."""

    fitted: Fitted
    placement: Mapping[str, Any]
    trainer: Trainer

    @classmethod
    def place(cls, fitted: Fitted, placement: Mapping[str, Any]) -> Self:
        trainer = Trainer(fitted.network, fitted.target.loss, batch_size=fitted.batch_size, seed=0, **placement)
        trainer.set_parameters(fitted.weights)
        return cls(fitted, placement, trainer.build(fitted.preparation.width))

    def outputs(self, table: Table) -> NDArray[Any]:
        """BLAS rounds a row by its place in the batch. scikit-learn's tolerance for that is finer than fp32."""
        preparation = self.fitted.preparation
        if mapping_of(table.data) is not None and len(table) > piece_rows(len(table.names)):
            with warning_once_a_column():
                return np.concatenate([self.trainer.predict(preparation.apply(x)) for x in matrix_pieces(table.data)])
        matrix = preparation.apply(table)
        if self.trainer.device == "cpu" and 0 < len(matrix) <= _MOST_ROWS_IN_FLOAT64:
            return self.fitted.outputs_in_float64(to_host(matrix))
        return to_host(self.trainer.predict(matrix))
