"""The inputs and outputs of a Trainer's ONNX file. Sequences come and go as padded arrays."""

import inspect
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.engine.exporting.any_batch import Trace, for_any_batch
from hotloop.engine.network import Network
from hotloop.engine.signature import Field, Key, Output, in_words
from hotloop.errors import InputError
from hotloop.export.forms import convert
from hotloop.export.onnx_graph import TYPES, OnnxGraph, free_name
from hotloop.export.tokens import Padding
from hotloop.ir import DType
from hotloop.ops import Tensor
from hotloop.storage.atomic import PathLike

_ROWS = "rows"


def export_network(
    network: Network, weights: Mapping[str, NDArray[Any]], path: PathLike, chosen: str | Iterable[str] | None = None
) -> str:
    """Writes the chosen outputs, or all that can be, and returns what was written in words."""
    graph = network_graph(network, weights, chosen)
    graph.save(path)
    described = graph.ends()
    if width := network.signature.matrix_width:
        described = described.replace("input X", f"input X, float32 rows of {width:,}", 1)
    return f"{os.fspath(path)}: {described}"


def network_graph(
    network: Network, weights: Mapping[str, NDArray[Any]], chosen: str | Iterable[str] | None = None
) -> OnnxGraph:
    """What `export_network` writes. A caller may add outputs that follow from these."""
    trace, traced = for_any_batch(network.model, network.signature)
    outputs = _exported(network, traced, chosen)
    needs = {key for output in outputs for key in output.needs}
    fields = [field for field in network.signature.fields if field.key in needs or not needs]
    graph = OnnxGraph("network")
    ends = _Ends(graph, network, trace, fields)
    results = convert(graph, [traced[output.name] for output in outputs], ends.sources, weights)
    for output, result in zip(outputs, results, strict=True):
        ends.add_output(output, result)
    return graph


def _exported(network: Network, traced: Mapping[str | None, Tensor], chosen: Any) -> list[Output]:
    names = list(network.outputs) if chosen is None else _names_in(chosen, network)
    if left_out := [name for name in names if name not in traced]:
        which = "The model's output" if None in left_out else f"The output {' and '.join(map(repr, left_out))}"
        reason = (
            "What comes from ops.pairwise, or from the count or longest of Sequences, depends on how the engine cuts "
            "its batches."
        )
        if chosen is not None or left_out == names:
            raise InputError(f"{which} cannot be exported. {reason}")
        warnings.warn(f"{which} is left out of the file. {reason} Choose the others with outputs=.", stacklevel=5)
    return [network.outputs[name] for name in names if name in traced]


def _names_in(chosen: Any, network: Network) -> list[str | None]:
    names = list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
    if not names or not all(isinstance(name, str) and name in network.outputs for name in names):
        returned = in_words(network.outputs)
        raise InputError(f"outputs must name some of the model's, got {chosen!r}. It returns {returned}.")
    return list(dict.fromkeys(names))


class _Ends:
    """Adds the inputs of these fields. `sources` has the matrix of each buffer in the trace."""

    def __init__(self, graph: OnnxGraph, network: Network, trace: Trace, fields: Sequence[Field]) -> None:
        self._graph, self._trace = graph, trace
        self._taken: set[str] = set()
        self.sources: dict[str, str] = {}
        names = {field: free_name(_name_of(field.key, network), self._taken) for field in fields}
        leaders = [network.signature.fields[number] for number in network.signature.sides]
        self._sides = {side: names[field] for side, field in enumerate(leaders) if field in names}

        arrays = {field: self._add_input(field, name) for field, name in names.items()}
        graph.row_counts[trace.examples] = graph.size(names[fields[0]], 0)
        self._offsets = {side: self._add_lengths(name) for side, name in self._sides.items()}
        paddings = {side: self._packing_of(side) for side in self._sides}
        for field, array in arrays.items():
            self.sources[field.table] = array if field.side is None else paddings[field.side].packed(array)

    def add_output(self, output: Output, matrix: str) -> None:
        """One for each token is as long as its side's input."""
        graph, side = self._graph, output.side
        if side is not None:
            matrix = Padding(graph, self._offsets[side], graph.size(self._sides[side], 1)).padded(matrix)
        name = free_name("outputs" if output.name is None else output.name, self._taken)
        graph.output(name, matrix, np.float32, [*self._leading_axes(side), output.width])

    def _leading_axes(self, side: int | None) -> list[str]:
        return [_ROWS] if side is None else [_ROWS, f"{self._sides[side]}_length"]

    def _add_input(self, field: Field, name: str) -> str:
        """Returns it with an axis of columns, which one column of ids comes without."""
        axes = self._leading_axes(field.side)
        if field.dtype is DType.INT and field.width == 1:
            return self._graph.node("Unsqueeze", self._graph.input(name, np.int64, axes), [-1])
        return self._graph.input(name, TYPES[field.dtype], [*axes, field.width])

    def _add_lengths(self, name: str) -> str:
        """Adds the input with the lengths of these sequences, and returns their offsets."""
        graph = self._graph
        lengths = graph.input(free_name(f"{name}_lengths", self._taken), np.int64, [_ROWS])
        return graph.node("CumSum", graph.node("Concat", [0], graph.node("Max", lengths, 0), axis=0), 0)

    def _packing_of(self, side: int) -> Padding:
        """It goes by the lengths alone, so one that exceeds its array is an error."""
        graph, offsets = self._graph, self._offsets[side]
        padding = Padding(graph, offsets)
        graph.row_counts[self._trace.tokens[side]] = padding.rows
        self.sources[f"positions {side}"] = padding.positions()
        self.sources[f"offsets {side}"] = graph.node("Unsqueeze", offsets, [1])
        return padding


def _name_of(key: Key, network: Network) -> str:
    """An item of a tuple goes by the name of its argument."""
    if isinstance(key, int):
        return list(inspect.signature(network.model.forward).parameters)[1 + key]
    return "X" if key is None else key
