"""Messages on standard error, and their wording. None is worth a run, so one that cannot be shown is dropped."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# What a full disk, a reader that has left or a terminal that has hung up raises, and what a closed stream does.
_STREAM_ERRORS = (OSError, ValueError)


def show(text: str, end: str = "\n") -> None:
    if sys.stderr is not None:  # it is None in a process that was started without one
        with suppress(*_STREAM_ERRORS):
            print(text, end=end, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """A warning that names the caller's own line, however deep in hotloop it arises."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("hotloop."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def is_terminal() -> bool:
    with suppress(*_STREAM_ERRORS):
        return sys.stderr is not None and sys.stderr.isatty()
    return False


def drop_unshown() -> None:
    """Python tries once more as it exits, and a failure then would turn a success into exit status 120."""
    if sys.stderr is None:
        return
    try:
        sys.stderr.flush()
    except _STREAM_ERRORS:
        with suppress(*_STREAM_ERRORS):
            sys.stderr.close()


def listed(names: Sequence[Any], most: int = 12) -> str:
    """Names for a message: quoted, with control characters escaped, and neither too many nor too long."""
    shown = (f"{name[:60]}..." if isinstance(name, str) and len(name) > 63 else name for name in names[:most])
    return ", ".join(map(repr, shown)) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def with_article(name: str) -> str:
    return f"{'an' if name[0] in 'AEIOU' or name.startswith('MLP') else 'a'} {name}"
