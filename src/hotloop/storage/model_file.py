"""A model file: safetensors, with one JSON object under the metadata key `hotloop`.

The object holds `format`, `kind`, `written_by`, `header`, whose contents belong to the kind, and from format 2 on
a `checksum` of all the rest. Every release opens all earlier formats, so a change that an earlier release would misread
needs a new FORMAT.
"""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

import hotloop
from hotloop.errors import FileError, InputError, require_integer
from hotloop.storage.atomic import PathLike, replacing

FORMAT = 2
_KEY = "hotloop"
_LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON


@dataclass(frozen=True)
class ModelFile:
    path: str
    kind: str
    header: dict[str, Any]
    tensors: dict[str, NDArray[Any]]

    def group(self, prefix: str) -> dict[str, NDArray[Any]]:
        """The tensors that `grouped` put under this prefix."""
        start = f"{prefix}/"
        return {name.removeprefix(start): array for name, array in self.tensors.items() if name.startswith(start)}


def grouped(prefix: str, tensors: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {f"{prefix}/{name}": array for name, array in tensors.items()}


@contextmanager
def interpreting(path: str) -> Iterator[None]:
    """Around code that takes a file at its word: whatever goes wrong in there is the file's fault."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise FileError(f"{path} is damaged: {reason}.") from error


def write_model(path: PathLike, kind: str, header: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]) -> None:
    envelope = {"format": FORMAT, "kind": kind, "written_by": hotloop.__version__, "header": header}
    envelope = json.loads(json.dumps(envelope, default=_plain))  # both as a reader will find them
    stored = {name: np.ascontiguousarray(array, array.dtype.newbyteorder("<")) for name, array in tensors.items()}
    envelope["checksum"] = _checksum(envelope, stored)
    contents = safetensors.numpy.save(stored, {_KEY: json.dumps(envelope)})
    with replacing(path) as draft:
        draft.write_bytes(contents)


def _checksum(envelope: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]) -> int:
    """The CRC-32 of the envelope's other fields, and of each tensor's name, type, shape and bytes."""
    fields = {key: value for key, value in envelope.items() if key != "checksum"}
    total = zlib.crc32(json.dumps(fields).encode())
    for name, array in sorted(tensors.items()):
        total = zlib.crc32(json.dumps([name, array.dtype.name, array.shape]).encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return total


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"A model file holds numbers and text only, and cannot hold {value!r}.")


def read_model(path: PathLike) -> ModelFile:
    """Reads numbers and JSON, and runs nothing. safetensors checks each size against the file's before it allocates."""
    path = os.fspath(path)
    try:
        with open(path, "rb") as stream:
            start = stream.read(_LENGTH_BYTES + 2)
        if not b'{"'.startswith(start[_LENGTH_BYTES:]):
            raise FileError(f"{path} is not a hotloop model: it is not a safetensors file.")
        with safetensors.safe_open(path, "numpy") as file, interpreting(path):
            envelope = _envelope(path, file.metadata() or {})
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
            has_checksum = envelope["format"] > 1 or "checksum" in envelope
            if has_checksum and envelope["checksum"] != _checksum(envelope, tensors):
                raise FileError(f"{path} is damaged: it has changed since it was saved. Copy it or save it again.")
            return ModelFile(path, str(envelope["kind"]), dict(envelope["header"]), tensors)
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is cut short, or claims sizes that it does not have ({error}).") from error
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error


def kind_of(path: PathLike) -> str | None:
    """The kind of model in a file, without reading its weights. None if `read_model` would refuse the file."""
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file, interpreting(os.fspath(path)):
            return str(_envelope(os.fspath(path), file.metadata() or {})["kind"])
    except (OSError, safetensors.SafetensorError):
        return None


def _envelope(path: str, metadata: Mapping[str, str]) -> dict[str, Any]:
    if _KEY not in metadata:
        raise FileError(f"{path} is not a hotloop model: it is a safetensors file that another program wrote.")
    envelope = json.loads(metadata[_KEY])
    require_integer("its format", envelope["format"])
    if envelope["format"] > FORMAT:
        raise FileError(
            f"{path} has a later format, {envelope['format']}, and hotloop {hotloop.__version__} reads formats up to "
            f"{FORMAT}. Upgrade hotloop."
        )
    return envelope
