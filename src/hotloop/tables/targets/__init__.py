"""What an estimator predicts: `Classes`, `LabelSets` or `Numbers`. Each has its loss, encoding and metrics."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotloop.scoring.classes import Classes
from hotloop.scoring.pieces import OutputPieces, paired
from hotloop.tables.targets.label_sets import LabelSets
from hotloop.tables.targets.numbers import Numbers

Target: TypeAlias = Classes | LabelSets | Numbers


def row_losses(target: Target, pieces: OutputPieces, encoded: NDArray[Any]) -> NDArray[np.float64]:
    return np.concatenate([target.row_losses(outputs, own) for outputs, own in paired(pieces, encoded)])


def in_order(y: Any, target: Target | None) -> Any:
    """Several labels a row are matched by their names, as the columns of X are."""
    return target.in_order(y) if isinstance(target, LabelSets) else y
