"""Writing columns as CSV, with every number in full and no text that a spreadsheet would run."""

import csv
import gzip
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.storage.atomic import replacing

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


def write_predictions(out: Path, pieces: Iterable[Mapping[str, NDArray[Any]]]) -> int:
    """Writes the columns of one run of rows after another, and returns the number of rows."""
    if out.suffix.lower() in (".parquet", ".npy", ".xlsx", ".xls", ".json"):
        raise InputError(f"Predictions are written as CSV, so --out cannot end in {out.suffix}.")
    count = 0
    opener: Callable[..., Any] = gzip.open if out.suffix == ".gz" else open
    with replacing(out) as draft, opener(draft, "wt", encoding="utf-8", newline="") as stream:
        for columns in pieces:
            write_csv(stream, columns, header=count == 0)
            count += max(map(len, columns.values()))
    return count
