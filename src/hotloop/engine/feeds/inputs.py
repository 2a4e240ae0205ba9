"""The caller's X: the signature that it suggests, its check against a signature, and its tables for the device.

Once read, X is a list with an item for each input: a `Flat` for sequences, and otherwise a matrix in the caller's type.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hotloop.data import arrays
from hotloop.data.sequences import Flat, flatten, flatten_inputs, holds_sequences, is_list_of_sequences
from hotloop.engine.network import Network
from hotloop.engine.signature import Field, Output, Signature, label
from hotloop.errors import InputError
from hotloop.ir import DType
from hotloop.nn import Input, Layer


def as_declarations(inputs: object) -> dict[str, Input]:
    """The trainer's argument `inputs`. Both of two aligned inputs are sequences."""
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping) or not all(isinstance(x, Input) for x in inputs.values()):
        raise InputError(f"inputs must be a dict with an hl.nn.Input for some of the names in X, got {inputs!r}.")
    _require_names("inputs", inputs)
    declared = dict(inputs)
    for name, each in inputs.items():
        for aligned in () if each.aligned_with is None else (name, each.aligned_with):
            if declared.setdefault(aligned, Input()).sequences is None:
                declared[aligned] = replace(declared[aligned], sequences=True)
    return declared


def declared_signature(model: Layer, declared: Mapping[str, Input]) -> Signature:
    """With no data to look at, an input is one column, and is rows unless it is said to be sequences."""
    for name, each in declared.items():
        if each.kind is None:
            raise InputError(f"With no X to look at, input {name!r} needs its kind. Declare it, or call build(X).")
    complete = {name: replace(x, width=x.width or 1, sequences=bool(x.sequences)) for name, x in declared.items()}
    return Signature.named(model, complete)


def signature_of(X: Any, model: Layer, declared: Mapping[str, Input]) -> tuple[Signature, Any]:
    """The signature for the first X, and X in a form that is quick to read again."""
    if not isinstance(X, Mapping):
        if declared:
            raise InputError(f"inputs declares {_names(declared)}, so X must be a dict.")
        if holds_sequences(X):
            return Signature.unnamed(model, None), X
        try:
            X = arrays.as_rows(X, "X")
        except InputError as error:
            if is_list_of_sequences(X):
                raise InputError(f"{error} Give a sequence model X as a tuple, such as (sequences,).") from error
            raise
        return Signature.unnamed(model, X.shape[1]), X
    _require_names("X", X)
    if absent := [name for name in declared if name not in X]:
        raise InputError(f"inputs declares {absent[0]!r}, and X has {_names(X)}.")
    if not X:
        raise InputError("X must have at least one input, got an empty dict.")
    inputs, read = {}, {}
    for name, given in X.items():
        known = declared.get(name, Input())
        sequences = _looks_like_sequences(given) if known.sequences is None else known.sequences
        read[name] = _read(given, label("X", name), sequences)
        values = _rows_of(read[name])
        if values.ndim != 2 or not values.shape[1]:
            raise InputError(f"Each token of {label('X', name)} must be a number or a row, got {values.shape[1:]}.")
        kind = known.kind or ("ids" if values.dtype.kind in "iu" else "numbers")
        inputs[name] = replace(known, kind=kind, width=known.width or values.shape[1], sequences=sequences)
    return Signature.named(model, inputs), read


def read_inputs(network: Network, X: Any, only_for: Output | None = None) -> list[Any]:
    """X, checked for all but its values. If it is `only_for` one output, it may lack the inputs of the others."""
    signature = network.signature
    if signature.is_named != isinstance(X, Mapping):
        given = "is no dict" if signature.is_named else "is a dict"
        raise InputError(f"The model was built for {signature}, and X {given}.")
    if signature.is_named:
        return _read_named(network, X if only_for is None else _completed(network, X, only_for))
    if not holds_sequences(X):
        matrix = arrays.as_rows(X, "X")
        if matrix.shape[1] != signature.matrix_width:
            raise InputError(f"The model was built for {signature}, and X has {matrix.shape[1]}.")
        return [matrix]
    if signature.matrix_width is not None:
        raise InputError(f"The model was built for {signature}, and X has sequences.")
    if len(X) != len(signature.fields):
        raise InputError(f"The model takes {len(signature.fields)} inputs, and X has {len(X)}.")
    return flatten_inputs(X)


def count_of(given: Any) -> int:
    """The examples in an input that was read."""
    return len(given.lengths if isinstance(given, Flat) else given)


def sides_of(network: Network, inputs: Sequence[Any]) -> list[Flat]:
    """For each side, the input that gives its lengths."""
    return [inputs[number] for number in network.signature.sides]


def are_on_gpu(network: Network, inputs: Sequence[Any]) -> bool:
    """Whether all of X is on the GPU that the model is on."""
    values = (x.values if isinstance(x, Flat) else x for x in inputs)
    return network.backend.device == "cuda" and all(map(arrays.is_on_gpu, values))


def as_table(network: Network, number: int, given: Any, *, checked: bool = True, span: str = "") -> Any:
    """The input of this number as contiguous fp32 or int32 rows.

    checked: False leaves its values unseen, since a look at those on a GPU has to wait for it.
    span: which of the caller's rows these are, for an error.
    """
    field, limits = network.signature.fields[number], network.limits[number]
    name, values, offsets = field.label + span, given, None
    if isinstance(given, Flat):
        values, offsets = _rows_of(given), given.offsets
        if given.longest > limits.longest:
            found = f"sequence {given.lengths.argmax()} (counting from 0) of {name} has {given.longest:,} tokens"
            raise InputError(f"The model has a table of {limits.longest:,} positions, and {found}.")
    if not len(values):
        return np.zeros((0, field.width), numpy_type(field.dtype))
    if field.dtype is DType.REAL:
        matrix = arrays.as_matrix(values, name)
        if checked:
            arrays.require_finite(matrix, name, offsets)
        return matrix
    try:
        _require_width(field, values)
        if not checked:
            return values.astype(np.int32, order="C", copy=False)
        allowed = [limits.of_column(column) for column in range(field.width)]
        return arrays.as_ids(values, name, allowed, "an id" if offsets is None else "a token id", offsets)
    except InputError as error:
        if isinstance(field.key, int) and values.dtype.kind == "f":
            raise InputError(f"{error} A tuple holds ids, and sequences of real numbers go in a dict.") from None
        raise


def numpy_type(dtype: DType) -> Any:
    return np.int32 if dtype is DType.INT else np.float32


def require_aligned(flat: Flat, name: str, tokens: Flat, tokens_name: str, what: str) -> None:
    """Requires that `flat` has `what` for each of the `tokens`."""
    arrays.require_same_rows(tokens.lengths, flat.lengths, name)
    for row in np.flatnonzero(flat.lengths != tokens.lengths)[:1]:
        counts = f"{tokens.lengths[row]} tokens in {tokens_name} and {flat.lengths[row]} in {name}"
        raise InputError(f"{name} needs {what} for each token, and sequence {row} (counting from 0) has {counts}.")


def _read_named(network: Network, X: Mapping[Any, Any]) -> list[Any]:
    signature = network.signature
    if X.keys() != signature.inputs.keys():
        raise InputError(f"The model was built for {signature}, and X has {_names(X)}.")
    fields = signature.fields
    inputs = [_read(X[field.key], field.label, field.side is not None) for field in fields]
    for field, given in zip(fields, inputs, strict=True):
        if count_of(given) != count_of(inputs[0]):
            counts = f"{fields[0].label} has {count_of(inputs[0]):,} and {field.label} has {count_of(given):,}"
            raise InputError(f"Each input needs the same number of examples, and {counts}.")
        if len(_rows_of(given)):
            _require_width(field, _rows_of(given))
    for field, given in zip(fields, inputs, strict=True):
        if field.side is not None:
            first = signature.sides[field.side]
            require_aligned(given, field.label, inputs[first], fields[first].label, "a token")
    return inputs


def _completed(network: Network, X: Mapping[Any, Any], output: Output) -> Mapping[Any, Any]:
    """X with a stand-in for each absent input, which the output's program never reads."""
    fields = network.signature.fields
    if not X or not X.keys() < network.signature.inputs.keys():
        return X
    if absent := [key for key in output.needs if key not in X]:
        raise InputError(f"The output {output.name!r} needs {label('X', absent[0])}, and X has {_names(X)}.")
    read = {x.key: _read(X[x.key], x.label, x.side is not None) for x in fields if x.key in X}
    given = list(read.values())
    sides = {x.side: read[x.key] for x in fields if x.key in X and x.side is not None}
    one_each = Flat(None, np.ones(count_of(given[0]), np.int64), is_array=True)
    for field, limits in zip(fields, network.limits, strict=True):
        if field.key in X:
            continue
        like = one_each if field.side is None else sides.get(field.side, one_each)
        shape, dtype = (int(like.lengths.sum()), field.width), numpy_type(field.dtype)
        allowed = np.array([max(0, limits.of_column(column).start) for column in range(field.width)], dtype)
        rows = network.backend.zeros(shape, dtype) if are_on_gpu(network, given) else np.broadcast_to(allowed, shape)
        read[field.key] = rows if field.side is None else replace(like, values=rows)
    return read


def _names(X: Mapping[Any, Any]) -> str:
    return ", ".join(map(repr, X)) or "nothing"


def _require_names(name: str, given: Mapping[Any, Any]) -> None:
    for key in given:
        if not isinstance(key, str):
            raise InputError(f"The keys of {name} must be the names of the model's arguments, got {key!r}.")


def _require_width(field: Field, rows: Any) -> None:
    if rows.ndim != 2 or rows.shape[1] != field.width:
        each = "row" if field.side is None else "token"
        found = " by ".join(map(str, rows.shape[1:]))
        raise InputError(f"The model was built for {field.width} in each {each} of {field.label}, got {found}.")


def _looks_like_sequences(given: Any) -> bool:
    """By its type and never by its lengths, so that all data of one form has one signature."""
    return isinstance(given, Flat) or len(getattr(given, "shape", ())) > 2 or is_list_of_sequences(given)


def _read(given: Any, name: str, sequences: bool) -> Any:
    return flatten(given, name) if sequences else arrays.as_rows(given, name, column_allowed=True)


def _rows_of(given: Any) -> Any:
    """An input that was read, with a row for each token or example."""
    values = given.values if isinstance(given, Flat) else given
    return values[:, None] if values.ndim == 1 else values
