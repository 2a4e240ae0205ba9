"""The op graph as plain data."""

from hotloop.ir.graph import consumers, ordered
from hotloop.ir.value import ONE, DType, Rows, Value

__all__ = ["ONE", "DType", "Rows", "Value", "consumers", "ordered"]
