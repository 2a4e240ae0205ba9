"""A short cut for predicting one row, as a service does. Setting up whole columns would take many times as long.

It takes only a row of which there is nothing to say: one with the columns of training, whose numbers are near those of
training and whose categories are spelled as they were. Any other row is left to the usual path, with its warnings.
"""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.tables.columns.preparation import Preparation
from hotloop.tables.columns.scaling import NotFiniteError


def prepared_row(preparation: Preparation, X: Any) -> NDArray[np.float32] | None:
    """What `preparation.apply` makes of X, if that is such a row."""
    if not preparation.named or preparation.legacy or preparation.missing or preparation.statistics:
        return None
    cells = _cells_by_name(X)
    if cells is None or not all(preparation.own_names[index] in cells for index in preparation.used):
        return None
    numbers: list[float] = []
    codes: list[int] = []
    for index in preparation.used:
        reading = preparation.columns[index].read_plain(cells[preparation.own_names[index]])
        if reading is None:
            return None
        numbers += reading[0]
        codes += reading[1]

    row, far = np.empty((1, preparation.width), np.float32), preparation.far_cells()
    try:
        gaps = preparation.scaler.apply(np.array([numbers]), None, row[:, : len(numbers)], far.look)
    except NotFiniteError:
        return None
    row[0, len(numbers) :] = [*gaps[preparation.flags], *codes]
    return None if far.farthest(1) else row


def _cells_by_name(X: Any) -> dict[str, Any] | None:
    """Of a pandas or Polars frame of one row, a dict, or a list of one dict. Its names must be distinct strings."""
    pandas, polars = (sys.modules.get(name) for name in ("pandas", "polars"))
    if isinstance(X, list | tuple) and len(X) == 1:
        X = X[0] if isinstance(X[0], Mapping) else None
    if isinstance(X, Mapping):
        names, cells = list(X), list(X.values())
        if not all(cell is None or isinstance(cell, str | int | float) for cell in cells):  # it may be columns
            return None
    elif pandas and isinstance(X, pandas.DataFrame) and len(X) == 1:
        names, cells = X.columns.tolist(), X.to_numpy(object)[0].tolist()
    elif polars and isinstance(X, polars.DataFrame) and len(X) == 1:
        names, cells = X.columns, list(X.row(0))
    else:
        return None
    are_names = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return dict(zip(names, cells, strict=True)) if are_names else None
