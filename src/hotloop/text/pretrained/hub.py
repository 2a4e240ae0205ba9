"""Finding a published model's files: in a folder, or on the Hugging Face Hub and in its cache."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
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
        return cls(given, _fetch_documents(given), is_on_hub=True)

    def documents(self) -> dict[str, str]:
        """The text of each of `DOCUMENTS` that it has, by its path."""
        paths = (path for pattern in DOCUMENTS for path in sorted(self.folder.glob(pattern)))
        return {path.relative_to(self.folder).as_posix(): self._text(path) for path in paths}

    def files(self, *names: str) -> list[Path]:
        """Those of these that it has. They come from the same revision as the documents."""
        for name in names:
            if self.is_on_hub and not self.has_at_hand(name):
                _fetch_file(self.name, self.folder, name)
        return [self.folder / name for name in names if self.has_at_hand(name)]

    def has_at_hand(self, name: str) -> bool:
        """Whether it has this file, with no need of the network."""
        return os.path.isfile(self.folder / name)

    def _text(self, path: Path) -> str:
        try:
            return path.read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise FileError(f"Cannot read {path.name} of {self.name}: {error}.") from error


def _fetch_documents(name: str) -> Path:
    """The folder in the Hub's cache. With no network, that is whatever was fetched before."""
    from huggingface_hub import errors, snapshot_download, utils

    class Silent(utils.tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    fetch = partial(snapshot_download, name, allow_patterns=list(DOCUMENTS), tqdm_class=Silent)
    with _explained(name, name):
        try:
            return Path(fetch())
        except Exception as error:
            if _is_of_a_proxy(error):  # the library turns to its cache for any other lack of a network
                with suppress(errors.LocalEntryNotFoundError):
                    return Path(fetch(local_files_only=True))
            raise


def _fetch_file(name: str, folder: Path, file: str) -> None:
    """If the model has it. The cache remembers if it does not, so that is known with no network too."""
    from huggingface_hub import HfApi, errors, hf_hub_download, try_to_load_from_cache

    revision = folder.name
    if try_to_load_from_cache(name, file, revision=revision) is not None:
        return
    with _explained(name, f"{file} of {name}"), suppress(errors.RemoteEntryNotFoundError):
        try:
            hf_hub_download(name, file, revision=revision)
        except errors.LocalEntryNotFoundError as error:
            # A mirror may answer with a bare 404, which the library takes for a fault of the network.
            is_not_found = _status_behind(error) == HTTPStatus.NOT_FOUND
            if not is_not_found or file in HfApi().list_repo_files(name, revision=revision):
                raise
            with suppress(OSError):
                absences = folder.parents[1] / ".no_exist" / revision
                absences.mkdir(parents=True, exist_ok=True)
                (absences / file).touch()


@contextmanager
def _explained(name: str, wanted: str) -> Iterator[None]:
    """Around a download of what is `wanted` of a model."""
    from huggingface_hub import errors

    # sentence-transformers fills in its own name as the owner, so its users are used to leaving that out.
    of_the_owner = "" if "/" in name else f" A name on the Hub starts with its owner, as in OWNER/{name}."
    try:
        yield
    except errors.HFValidationError:
        raise FileError(f"{name} is no folder, and is not the form of a name on the Hugging Face Hub.") from None
    except errors.GatedRepoError:
        advice = "Accept its terms on its page, and log in with `hf auth login` or set HF_TOKEN"
        raise FileError(f"{name} is a gated model. {advice}.") from None
    except errors.RepositoryNotFoundError:
        advice = "Check the spelling, and for a private model log in with `hf auth login`"
        absent = f"{name} is no folder, and the Hugging Face Hub has no such model"
        raise FileError(f"{absent}. {advice}.{of_the_owner}") from None
    except errors.LocalEntryNotFoundError as error:
        cause = error.__cause__
        if _status_behind(error) == HTTPStatus.FORBIDDEN:
            advice = "Check that your token may read it, and that no proxy is in the way"
            raise FileError(f"The Hugging Face Hub refuses access to {wanted}. {advice}.{of_the_owner}") from None
        is_off = cause is None or isinstance(cause, errors.OfflineModeIsEnabled)
        reason = "HF_HUB_OFFLINE is set" if is_off else _first_line(cause)
        raise _unreachable(wanted, reason) from None
    except Exception as error:  # those of its HTTP library have no base in common with its own
        if _is_of_a_proxy(error):
            raise _unreachable(wanted, f"the proxy says {_first_line(error)}") from None
        raise FileError(f"The download of {wanted} did not finish ({_first_line(error)}). Run it again.") from None


def _status_behind(error: Exception) -> int | None:
    return getattr(getattr(error.__cause__, "response", None), "status_code", None)


def _unreachable(wanted: str, reason: str) -> FileError:
    return FileError(f"{wanted} is not in the cache, and the Hugging Face Hub cannot be reached ({reason}).")


def _is_of_a_proxy(error: Exception) -> bool:
    """By its name, since versions of huggingface_hub differ in their HTTP library."""
    return type(error).__name__ == "ProxyError"


def _first_line(error: BaseException | None) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
