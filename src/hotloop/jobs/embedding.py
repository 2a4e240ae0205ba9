"""The work of `hotloop embed`: from a file of texts to a .npy file, neither of which need fit in memory."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.loading import load_as, names_a_file
from hotloop.storage.atomic import PathLike, replacing
from hotloop.text.embedding.embedder import Embedder
from hotloop.text.files import arriving_sentences

Say = Callable[[str], None]

_TABLES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls", ".ods", ".jsonl", ".ndjson")
_SECONDS_BETWEEN_LINES = 10


def open_embedder(name: str, settings: Mapping[str, Any], device: str, precision: str) -> Embedder:
    """name: on the Hub, or of a folder, or of a saved Embedder, which has its own `settings`."""
    if not names_a_file(name):
        return Embedder(pretrained=name, **settings, device=device, precision=precision)
    if given := [key for key, value in settings.items() if value is not None]:
        raise InputError(f"{name} is a saved model with its own settings, so leave --{given[0].replace('_', '-')} out.")
    return load_as(Embedder, "an Embedder", name, device=device, precision=precision)


def text_pieces(path: PathLike, column: str | None, reading: Mapping[str, Any], say: Say) -> Iterator[list[str]]:
    """The lines of a file, or the cells of a table's column. `reading` has the fields of `CsvOptions`."""
    if column is not None:
        from hotloop.jobs.text_columns import text_column_pieces  # the readers of tables are slow to import
        from hotloop.tables.files.csv_reader import CsvOptions

        return (texts for (texts,) in text_column_pieces(path, [column], CsvOptions(**reading), say))
    if _is_named_as_a_table(path):
        raise InputError(f"{os.fspath(path)} is named as a table. Choose its column with --text NAME, first or last.")
    if given := [key for key, value in reading.items() if value is not None and key != "encoding"]:
        raise InputError(f"--{given[0].replace('_', '-')} is for a table, so it needs --text.")
    return arriving_sentences(path, reading.get("encoding") or "utf-8", whole_files=False)


def require_name_of_an_array(out: PathLike) -> None:
    if _is_named_as_a_table(out):
        raise InputError(f"{os.fspath(out)} is named as a table, and the vectors are a NumPy array. Name it NAME.npy.")


def _is_named_as_a_table(path: PathLike) -> bool:
    return os.fspath(path).lower().removesuffix(".gz").endswith(_TABLES)


def embed(
    embedder: Embedder, pieces: Iterable[list[str]], out: PathLike, prompt: str | None, name: str | None, say: Say
) -> int:
    """Returns the number of texts. `prompt` and `name` are as for `Embedder.embed`."""
    return _write_rows(out, _with_progress(embedder._stream(pieces, prompt, name), say), embedder.dimensions)


def _with_progress(blocks: Iterable[NDArray[np.float32]], say: Say) -> Iterator[NDArray[np.float32]]:
    count, latest = 0, time.monotonic()
    for block in blocks:
        yield block
        count += len(block)
        if time.monotonic() - latest > _SECONDS_BETWEEN_LINES:
            say(f"{count:,} texts so far")
            latest = time.monotonic()


def _write_rows(path: PathLike, blocks: Iterable[NDArray[np.float32]], width: int) -> int:
    """The header is written again once the rows are counted. NumPy leaves room in it for any number."""
    header, rows = {"descr": "<f4", "fortran_order": False}, 0
    with replacing(path) as draft, draft.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0, width)})
        for block in blocks:
            file.write(block.astype("<f4", copy=False).data)
            rows += len(block)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, width)})
    return rows
