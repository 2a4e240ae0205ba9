"""Writing a model as a folder that Transformers loads."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from hotloop.distributed import world
from hotloop.errors import FileError
from hotloop.storage.atomic import PathLike, replacing
from hotloop.text.pretrained.hub import DOCUMENTS
from hotloop.text.pretrained.links import Link
from hotloop.text.pretrained.model import Pretrained
from hotloop.text.pretrained.tensors import WEIGHTS

Parameters = Mapping[str, NDArray[Any]]


def write_body(folder: PathLike, model: Pretrained, parameters: Parameters) -> None:
    """For `AutoModel`, and with the model's pooling for sentence-transformers."""
    architecture = model.architecture
    tensors = _published(architecture.links(), parameters)
    tensors = {name.removeprefix(architecture.prefix): array for name, array in tensors.items()}
    _write(folder, model, tensors, {"architectures": [f"{architecture.title}Model"]}, model.documents)


def write_classifier(folder: PathLike, model: Pretrained, parameters: Parameters, labels: Sequence[str]) -> None:
    """For `AutoModelForSequenceClassification`."""
    architecture = model.architecture
    head, width = architecture.head, architecture.width
    links = [*architecture.links(), *head.hidden_links(width), *head.output_links(width, len(labels))]
    changes = {
        "architectures": [f"{architecture.title}ForSequenceClassification"],
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
        "problem_type": "single_label_classification",
    }
    _write(folder, model, _published(links, parameters), changes, _without_pooling(model))


def write_language_model(folder: PathLike, model: Pretrained, parameters: Parameters) -> None:
    """For `AutoModelForCausalLM`."""
    architecture = model.architecture
    tensors = _published([*architecture.links(), *architecture.language_links()], parameters)
    name = "GPT2LMHeadModel" if architecture.title == "GPT2" else f"{architecture.title}ForCausalLM"
    _write(folder, model, tensors, {"architectures": [name]}, _without_pooling(model))


def _published(links: Iterable[Link], parameters: Parameters) -> dict[str, NDArray[Any]]:
    return {name: array for link in links for name, array in link.to_published(parameters[link.name]).items()}


def _without_pooling(model: Pretrained) -> list[str]:
    return [x for x in model.documents if "sentence" not in x and "/" not in x and x != "modules.json"]


def _write(
    folder: PathLike, model: Pretrained, tensors: Parameters, changes: Mapping[str, Any], documents: Iterable[str]
) -> None:
    """The folder is new, empty, or that of an earlier model, whose documents must not outlast it."""
    if world().rank:
        return
    config = {key: x for key, x in model.config.settings.items() if key not in ("num_labels", "_num_labels")}
    config |= {"dtype": "float32", "torch_dtype": "float32", **changes}
    texts = {path: model.documents[path] for path in documents} | {"config.json": json.dumps(config, indent=2)}
    root = Path(folder)
    try:
        if root.is_dir() and any(root.iterdir()) and not (root / WEIGHTS).exists():
            raise OSError("it holds other files than a model's. Give a new or an empty folder")
        for path in texts:
            if Path(path).is_absolute() or ".." in Path(path).parts:
                raise OSError(f"the model has a document outside its folder, {path}")
            (root / path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(root / WEIGHTS) as draft:
            stored = {name: np.ascontiguousarray(array, np.float32) for name, array in tensors.items()}
            draft.write_bytes(safetensors.numpy.save(stored, {"format": "pt"}))
        for path, text in texts.items():
            with replacing(root / path) as draft:
                draft.write_text(text, "utf-8")
        for stale in {x for pattern in DOCUMENTS for x in root.glob(pattern)} - {root / path for path in texts}:
            stale.unlink()
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"Cannot write the folder {os.fspath(folder)}: {error.strerror or error}.") from error
