"""Finding a published model's files: in a folder, or on the Hugging Face Hub and in its cache."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hotloop.errors import FileError, InputError
from hotloop.storage.atomic import PathLike

# All that describes a model, apart from its weights. Nothing else is read, so no pickle and no code ever is.
DOCUMENTS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "modules.json",
    "sentence_*_config.json",
    "config_sentence_transformers.json",
    "*_Pooling/config.json",
    "*_Normalize/config.json",
)


@dataclass(frozen=True)
class Repository:
    """name: as the user gave it. folder: where its files lie, or will once they are fetched."""

    name: str
    folder: Path
    is_on_hub: bool

    @classmethod
    def open(cls, name: PathLike) -> "Repository":
        """A folder of that name goes before a model on the Hub."""
        if not isinstance(name, str | os.PathLike) or not os.fspath(name):
            raise InputError(f"pretrained must be a name on the Hugging Face Hub, or a folder, got {name!r}.")
        given = os.fspath(name)
        if os.path.isdir(folder := os.path.expanduser(given)):
            return cls(given, Path(folder).absolute(), is_on_hub=False)
        if os.path.exists(folder):
            raise FileError(f"{given} is a file. Give a pretrained model's folder, or open a saved model with hl.load.")
        if not isinstance(name, str):
            raise FileError(f"The folder {given} does not exist.")
        return cls(given, _download(given, DOCUMENTS, None), is_on_hub=True)

    def documents(self) -> dict[str, str]:
        """The text of each of `DOCUMENTS` that it has, by its path."""
        paths = (path for pattern in DOCUMENTS for path in sorted(self.folder.glob(pattern)))
        return {path.relative_to(self.folder).as_posix(): self._text(path) for path in paths}

    def files(self, *names: str) -> list[Path]:
        """Those of these that it has. They come from the same revision as the documents."""
        if self.is_on_hub and not all((self.folder / name).is_file() for name in names):
            _download(self.name, names, self.folder.name)
        return [self.folder / name for name in names if (self.folder / name).is_file()]

    def _text(self, path: Path) -> str:
        try:
            return path.read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise FileError(f"Cannot read {path.name} of {self.name}: {error}.") from error


def _download(name: str, patterns: Sequence[str], revision: str | None) -> Path:
    """The folder in the Hub's cache. With no network, that is whatever was fetched before."""
    from huggingface_hub import errors, snapshot_download, utils

    class Silent(utils.tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    bar = None if any(x.endswith(".safetensors") for x in patterns) else Silent
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns), tqdm_class=bar))
    except errors.HFValidationError:
        raise FileError(f"{name} is no folder, and is not the form of a name on the Hugging Face Hub.") from None
    except errors.GatedRepoError:
        advice = "Accept its terms on its page, and log in with `hf auth login` or set HF_TOKEN"
        raise FileError(f"{name} is a gated model. {advice}.") from None
    except errors.RepositoryNotFoundError:
        advice = "Check the spelling, and for a private model log in with `hf auth login`"
        raise FileError(f"{name} is no folder, and the Hugging Face Hub has no such model. {advice}.") from None
    except errors.LocalEntryNotFoundError as error:
        reason = str(error.__cause__ or "HF_HUB_OFFLINE is set").strip().splitlines()[0].rstrip(".")
        raise FileError(f"{name} is not in the cache, and the Hugging Face Hub cannot be reached ({reason}).") from None
    except Exception as error:  # those of its HTTP library have no base in common with its own
        raise FileError(f"The download of {name} did not finish ({error}). Run it again to go on.") from None
