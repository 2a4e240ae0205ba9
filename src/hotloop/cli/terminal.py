"""Results to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from hotloop.errors import FileError
from hotloop.messages import show

_OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # control characters, less the tab and the line feed


def say(message: str) -> None:
    """One line of progress or trouble."""
    show(printable(message))


def printable(message: str) -> str:
    """Control characters from a user's file are shown, not obeyed."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)


def write_lines(lines: Iterable[str]) -> None:
    """To standard output as UTF-8, whatever the locale."""
    _write("".join(f"{line}\n" for line in lines))


def write_generated(text: str) -> None:
    """A model's text as it is, but a terminal is shown the control characters that it would obey."""
    is_shown = sys.stdout is not None and sys.stdout.isatty()
    _write(_OBEYED.sub(lambda found: printable(found.group()), text) if is_shown else text)


def _write(text: str) -> None:
    if sys.stdout is None:
        raise FileError("Cannot write to standard output: it is closed.")
    rest = memoryview(text.encode())
    with _writing_results():
        while rest:  # an unbuffered stream may take only a part, as when the disk fills
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()


def print_result(text: str) -> None:
    """Like `print`, but a full disk ends in one message."""
    with _writing_results():
        print(text, flush=True)


def print_json(result: Mapping[str, Any]) -> None:
    """Strict JSON, in which an undefined metric is null."""
    print_result(json.dumps(json.loads(json.dumps(result), parse_constant=lambda constant: None)))


@contextmanager
def _writing_results() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader has had enough, and Typer exits quietly
        raise
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # or Python would try again as it exits
        raise FileError(f"Cannot write to standard output: {error.strerror or error}.") from error


def metrics_line(metrics: Mapping[str, float]) -> str:
    formats = dict.fromkeys(("rmse", "mae", "deviance", "pinball_loss"), ".6g")  # these grow with the target's units
    return "  ".join(f"{name} {value:{formats.get(name, '.4f')}}" for name, value in metrics.items())
