"""Writing columns as Parquet, or as CSV with every number in full and no text that a spreadsheet would run."""

import csv
import gzip
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from hotloop.errors import InputError
from hotloop.storage.atomic import replacing

Columns: TypeAlias = Mapping[str, Any]  # NumPy or Arrow arrays of one length

_BLOCK_ROWS = 65_536
# Labels such as "-1", "+" and "-ve" call nothing, and stay as they are.
_FORMULA = re.compile(r"\s*(=|[-+@].*[(|!])", re.DOTALL)


def write_predictions(out: Path, pieces: Iterable[Columns]) -> int:
    """Writes the columns of one run of rows after another, and returns the number of rows."""
    suffix = out.suffix.lower()
    if suffix in (".npy", ".xlsx", ".xls", ".json"):
        raise InputError(f"Predictions are written as CSV or Parquet, so --out cannot end in {out.suffix}.")
    with replacing(out) as draft:
        if suffix == ".parquet":
            return _write_parquet(draft, pieces)
        return _write_csv(draft, pieces, gzip.open if out.suffix == ".gz" else open)


def count_rows(columns: Columns) -> int:
    return max(map(len, columns.values()))


def _write_parquet(path: Path, pieces: Iterable[Columns]) -> int:
    count, writer = 0, None
    with ExitStack() as stack:
        for columns in pieces:
            table = pa.table(dict(columns))
            writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(path, table.schema))
            writer.write_table(table.cast(writer.schema))  # a few rows are predicted in float64
            count += len(table)
    return count


def _write_csv(path: Path, pieces: Iterable[Columns], opener: Callable[..., Any]) -> int:
    count = 0
    with opener(path, "wt", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        for columns in pieces:
            if count == 0:
                writer.writerow(map(_inert, columns))
            for start in range(0, count_rows(columns), _BLOCK_ROWS):
                cells = (_cells(column[start : start + _BLOCK_ROWS]) for column in columns.values())
                writer.writerows(zip(*cells, strict=True))
            count += count_rows(columns)
    return count


def _cells(column: Any) -> Iterable[Any]:
    if isinstance(column, np.ndarray):
        return map(_inert, column.tolist()) if column.dtype.kind in "OU" else column.tolist()
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # bytes, and types that Arrow cannot spell
        column = column.cast(pa.large_string())
    return map(_inert, column.to_pylist())


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
