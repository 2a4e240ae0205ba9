"""Files of sentences, one a line, and of sentence pairs."""

import gzip
import os
import sys
import zlib
from dataclasses import dataclass

from hotloop.errors import FileError, InputError

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Pairs:
    sources: list[str]
    targets: list[str]


def read_lines(path: Path | None, encoding: str = "utf-8") -> list[str]:
    """The lines of a file, which is gzipped if its name ends in .gz, or with None, of standard input."""
    name = "Standard input" if path is None else os.fspath(path)
    try:
        if path is None:
            contents = sys.stdin.buffer.read()
        else:
            with gzip.open(path) if name.lower().endswith(".gz") else open(path, "rb") as stream:
                contents = stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error
    advice = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = contents.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding. Some are utf-8, utf-16 and cp1252.") from None
    except UnicodeDecodeError as error:
        line = contents.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name} is not {encoding} text, at line {line:,}. {advice}") from None
    if "\0" in text:
        raise InputError(f"{name} is not {encoding} text: it holds zero bytes. {advice}")
    # Not splitlines, which also breaks at characters that may stand inside a sentence, and so misaligns two files.
    lines = text.replace("\r\n", "\n").split("\n" if "\n" in text else "\r")
    return lines if lines[-1] else lines[:-1]


def read_pairs(path: Path, target_path: Path | None = None, encoding: str = "utf-8") -> Pairs:
    """From lines of a source, a tab and a target, or from two files whose lines match. Empty lines stay."""
    lines = read_lines(path, encoding)
    if target_path is not None:
        targets = read_lines(target_path, encoding)
        if len(lines) != len(targets):
            counts = f"{os.fspath(path)} has {len(lines):,} lines and {os.fspath(target_path)} has {len(targets):,}"
            raise InputError(f"{counts}. Each source needs its target on the line of the same number.")
        return Pairs(lines, targets)
    pairs = Pairs([], [])
    for number, line in enumerate(lines, 1):
        source, tab, target = line.partition("\t")
        if line.strip() and (not tab or "\t" in target.rstrip()):
            found = f"{line.count(chr(9))} tabs" if tab else "no tab"
            rule = "Each line needs a source, one tab and a target."
            raise InputError(f"Line {number:,} of {os.fspath(path)} has {found}: {line[:60]!r}. {rule}")
        pairs.sources.append(source)
        pairs.targets.append(target)
    return pairs
