"""A published model's weights, in one safetensors file or in shards, read one tensor at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the type bfloat16)
import safetensors
from numpy.typing import NDArray

from hotloop.data.deferred import Deferred
from hotloop.errors import FileError
from hotloop.text.pretrained.config import parsed
from hotloop.text.pretrained.hub import Repository
from hotloop.text.pretrained.links import Link

WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_REAL_TYPES = ("F64", "F32", "F16", "BF16")


class Tensors:
    """
    prefix: of the body's tensors. A checkpoint of a bare body lacks it, and they are found all the same.
    aliases: for a tensor that is tied to another, that one's name. A checkpoint holds either.
    """

    def __init__(self, repository: Repository, prefix: str, aliases: dict[str, str]) -> None:
        self._label, self._prefix, self._aliases = repository.name, prefix, aliases
        self._places: dict[str, tuple[Path, tuple[int, ...], str]] = {}
        for path in _weight_files(repository):
            with _opened(path) as file:
                names = file.keys()
                slices = {name: file.get_slice(name) for name in names}
                self._places |= {name: (path, tuple(x.get_shape()), x.get_dtype()) for name, x in slices.items()}

    def has(self, links: Iterable[Link]) -> bool:
        """Whether it has all their parts, in those shapes."""
        found = ((self._stored_name(part.name), part) for link in links for part in link.parts)
        return all(name is not None and self._places[name][1] == part.shape for name, part in found)

    def parameters(self, links: Iterable[Link]) -> dict[str, Deferred]:
        """Each is checked now, and read when a trainer asks for it."""
        found = {}
        for link in links:
            for part in link.parts:
                self._require(part.name, part.shape)
            found[link.name] = Deferred(link.shape, partial(link.to_own, self._read))
        return found

    def _require(self, wanted: str, shape: tuple[int, ...]) -> None:
        if (name := self._stored_name(wanted)) is None:
            raise FileError(f"The weights of {self._label} lack the tensor {wanted}, which its config.json calls for.")
        _, found, dtype = self._places[name]
        if found != shape:
            raise FileError(
                f"The tensor {name} of {self._label} has shape {found}, and its config.json implies {shape}."
            )
        if dtype not in _REAL_TYPES:
            raise FileError(
                f"The tensor {name} of {self._label} is of type {dtype}. Quantized models are not supported."
            )

    def _stored_name(self, name: str) -> str | None:
        older = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")
        forms = (
            form for x in (name, older, self._aliases.get(name, name)) for form in (x, x.removeprefix(self._prefix))
        )
        return next((form for form in forms if form in self._places), None)

    def _read(self, wanted: str) -> NDArray[Any]:
        """The file is opened anew, since its pages would count as this process's memory for as long as it is."""
        name = self._stored_name(wanted)
        assert name is not None
        with _opened(self._places[name][0]) as file:
            return file.get_tensor(name)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        # In the Hub's cache it is a link, which would be made again to the same bytes.
        raise FileError(
            f"{path.resolve()} is cut short or damaged ({error}). Delete it, and fetch it again."
        ) from error
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error


def _is_shard_name(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name


def _weight_files(repository: Repository) -> list[Path]:
    has_only_shards = repository.has_at_hand(_INDEX) and not repository.has_at_hand(WEIGHTS)
    if not has_only_shards and (whole := repository.files(WEIGHTS)):
        return whole
    if not (index := repository.files(_INDEX)):
        advice = "Pickled weights such as pytorch_model.bin can run code, so they are not read: convert them first"
        raise FileError(f"{repository.name} has no {WEIGHTS}. {advice}.")
    label = f"{_INDEX} of {repository.name}"
    places = parsed(index[0].read_text("utf-8", "replace"), label).get("weight_map")
    if not isinstance(places, dict) or not all(map(_is_shard_name, places.values())):
        raise FileError(f"{label} is damaged: it must name a safetensors file of its own folder for each tensor.")
    names = sorted(set(places.values()))
    shards = repository.files(*names)
    if lacking := sorted(set(names) - {path.name for path in shards}):
        raise FileError(f"{repository.name} lacks {lacking[0]}, which is a part of its weights.")
    return shards
