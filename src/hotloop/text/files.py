"""Files of sentences, one a line, and of sentence pairs."""

import gzip
import os
import re
import sys
import warnings
import zlib
from dataclasses import dataclass
from itertools import chain

from hotloop.distributed import world
from hotloop.errors import FileError, InputError

Path = str | os.PathLike[str]

_STANDARD_INPUT = ("-", "/dev/stdin")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_COLUMN_NAME = re.compile(
    r"(?i:(source|target|src|tgt|trg|input|output|original|translation|text|sentence)([ _]?(text|sentence|[12]))?"
    r"|english|german|french|spanish|italian|portuguese|dutch|russian|chinese|japanese|korean|arabic|hindi)"
    r"|[a-z]{2}([-_][A-Z]{2})?|[A-Z]{2}"  # a language code
)


@dataclass(frozen=True)
class Pairs:
    sources: list[str]
    targets: list[str]


def read_lines(path: Path | None, encoding: str = "utf-8") -> list[str]:
    """The lines of a file, which is gzipped if its name ends in .gz, or with None or "-", of standard input."""
    path = None if path is None or os.fspath(path) in _STANDARD_INPUT else path
    name = "Standard input" if path is None else os.fspath(path)
    try:
        if path is None:
            contents = _standard_input()
        else:
            with gzip.open(path) if name.lower().endswith(".gz") else open(path, "rb") as stream:
                contents = stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error
    advice = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = contents.decode(encoding).replace("\ufeff", "")  # files that were joined have several byte-order marks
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


def _standard_input() -> bytes:
    """A launcher gives it to rank 0 alone, and any other rank would wait on its own for ever."""
    group = world()
    return group.broadcast_object(b"" if group.rank or sys.stdin is None else sys.stdin.buffer.read())


def read_pairs(
    path: Path, target_path: Path | None = None, encoding: str = "utf-8", header: bool | None = None
) -> Pairs:
    """From lines of a source, a tab and a target, or from two files whose lines match.

    An empty line, and a header, become empty pairs, so that a pair's place is still its line.
    """
    name = os.fspath(path)
    lines = read_lines(path, encoding)
    if target_path is None:
        pairs = _unquoted(_split(lines, name))
    else:
        pairs = Pairs(lines, read_lines(target_path, encoding))
        if len(lines) != len(pairs.targets):
            counts = f"{name} has {len(lines):,} lines and {os.fspath(target_path)} has {len(pairs.targets):,}"
            raise InputError(f"{counts}. Each source needs its target on the line of the same number.")
    place = _header_place(pairs, name, header)
    if place is not None:
        pairs.sources[place] = pairs.targets[place] = ""
    return pairs


def _header_place(pairs: Pairs, name: str, header: bool | None) -> int | None:
    """With `header` True it is the first line with text. With None it is the first pair, if that names two columns."""
    for place, cells in enumerate(zip(pairs.sources, pairs.targets, strict=True)):
        source, target = map(str.strip, cells)
        if header and (source or target):
            return place
        if source and target:  # a title above a header has an empty side, and is skipped for that
            are_names = source != target and _COLUMN_NAME.fullmatch(source) and _COLUMN_NAME.fullmatch(target)
            if header is not None or not are_names:
                return None
            taken = f"Line {place + 1} of {name} is taken for a header"
            warnings.warn(f"{taken}: {source}, {target}. If it is a pair, pass --no-header.", stacklevel=3)
            return place
    return None


def _split(lines: list[str], name: str) -> Pairs:
    pairs = Pairs([], [])
    for number, line in enumerate(lines, 1):
        source, tab, target = line.partition("\t")
        target = target.rstrip()  # of a spreadsheet's empty columns too
        if line.strip() and (not tab or "\t" in target):
            tabs = line.count("\t")
            found = f"{tabs} tabs" if tabs else "no tab"
            rule = "Each line needs a source, one tab and a target."
            raise InputError(f"Line {number:,} of {name} has {found}: {line[:60]!r}. {rule}")
        pairs.sources.append(source)
        pairs.targets.append(target)
    return pairs


def _unquoted(pairs: Pairs) -> Pairs:
    """Without the quotes that a spreadsheet or a CSV writer put around cells. The text's own quotes stay."""
    marked = [cell for cell in chain(pairs.sources, pairs.targets) if '"' in cell]
    if not marked or not all(map(_QUOTED.fullmatch, marked)):
        return pairs
    doubled = any('""' in cell[1:-1] for cell in marked)
    everywhere = len(marked) >= sum(map(bool, chain(pairs.sources, pairs.targets)))
    if not (doubled or everywhere or all("," in cell for cell in marked)):
        return pairs
    return Pairs(list(map(_unquote, pairs.sources)), list(map(_unquote, pairs.targets)))


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if '"' in cell else cell
