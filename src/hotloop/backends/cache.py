"""Compiled kernels and tuning results on disk. Nothing here can fail a run: a bad entry is a miss."""

import contextlib
import hashlib
import os
import secrets
from pathlib import Path


def directory() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("HOTLOOP_CACHE") or home / "hotloop")


def is_empty() -> bool:
    """Whatever its sections hold."""
    with contextlib.suppress(OSError), os.scandir(directory()) as entries:
        return not any(entry.is_file() for entry in entries)
    return True


def _path(key: tuple[object, ...], section: str) -> Path:
    return directory() / section / hashlib.sha256(repr(key).encode()).hexdigest()


def fetch(*key: object, section: str = "") -> bytes | None:
    """section: a folder within the cache."""
    try:
        entry = _path(key, section).read_bytes()
    except OSError:
        return None
    digest, content = entry[:32], entry[32:]
    return content if hashlib.sha256(content).digest() == digest else None


def keep(content: bytes, *key: object, section: str = "") -> None:
    """Renames a finished file into place, so that processes which write at once each leave a whole entry."""
    path = _path(key, section)
    draft = path.with_suffix(f".{secrets.token_hex(8)}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
