"""Writing columns as CSV, with every number in full and no text that a spreadsheet would run."""

import csv
import re
from collections.abc import Mapping
from typing import Any, TextIO

from numpy.typing import NDArray

_BLOCK_ROWS = 65_536
# Labels such as "-1", "+" and "-ve" call nothing, and stay as they are.
_FORMULA = re.compile(r"\s*(=|[-+@].*[(|!])", re.DOTALL)


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_csv(stream: TextIO, columns: Mapping[str, NDArray[Any]], header: bool = True) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    if header:
        writer.writerow(map(_inert, columns))
    for start in range(0, max(map(len, columns.values())), _BLOCK_ROWS):
        blocks = (column[start : start + _BLOCK_ROWS] for column in columns.values())
        cells = (map(_inert, block.tolist()) if block.dtype.kind in "OU" else block.tolist() for block in blocks)
        writer.writerows(zip(*cells, strict=True))
