"""Streaming on the CPU, where rows are gathered straight into the tables."""

from typing import Any

from numpy.typing import NDArray

from hotloop.backends.protocol import Memory


class DirectStaging:
    def __init__(self, tables: Memory) -> None:
        self._tables = tables

    def host(self, slot: int) -> dict[str, NDArray[Any]]:
        return {name: table.reshape(2, -1, table.shape[1])[slot] for name, table in self._tables.items()}

    def send(self, slot: int, rows: int) -> None:
        """The rows are there already."""
