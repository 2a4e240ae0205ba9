"""A language model's examples from a file: plain text, JSON Lines, or a table's columns."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hotloop.data.json_records import json_records
from hotloop.errors import InputError
from hotloop.storage.atomic import PathLike
from hotloop.text.files import read_lines, read_text
from hotloop.text.language.examples import Example, Pair, as_example, require_text

_JSON, _TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".parquet", ".xlsx", ".xls", ".ods")
# The keys that hold an example, where none are named. The first that a line has count.
_USUAL_KEYS = (("messages",), ("prompt", "answer"), ("prompt", "completion"), ("prompt", "response"), ("text",))


@dataclass(frozen=True)
class Layout:
    """Where a file's examples are.

    text, prompt, answer: the names of a table's columns, or of the keys in JSON Lines.
    lines: each line of plain text is a document. Otherwise the file is one.
    chat: a prompt and its answer are a conversation, for the chat template.
    """

    text: str | None = None
    prompt: str | None = None
    answer: str | None = None
    lines: bool = False
    chat: bool = False

    def __post_init__(self) -> None:
        if (self.prompt is None) != (self.answer is None) or (self.text is not None and self.prompt is not None):
            raise InputError("Give either --text, or both --prompt and --answer.")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in (self.text, self.prompt, self.answer) if name is not None)

    def for_another(self, path: PathLike) -> "Layout":
        """What of it applies to a file that may be of another kind."""
        if _suffix(path) in _JSON + _TABLES:
            return replace(self, lines=False)
        return Layout(lines=self.lines)


def read_examples(
    path: PathLike, layout: Layout, reading: Mapping[str, Any], say: Callable[[str], None]
) -> list[Example]:
    """`reading` has `encoding`, and the other fields of `CsvOptions`."""
    name, encoding = os.fspath(path), reading["encoding"] or "utf-8"
    examples: list[Example]
    is_plain = _suffix(path) not in _JSON + _TABLES and not layout.names
    if layout.lines and not is_plain:
        raise InputError(f"--lines is for plain text, and {name} is read as a table or as JSON Lines.")
    if is_plain:
        examples = [*read_lines(path, encoding)] if layout.lines else [read_text(path, encoding)]
    elif _suffix(path) in _JSON:
        examples = _from_json(name, layout, encoding)
    else:
        examples = _from_table(name, layout, reading, say)
    require_text(examples, name)
    if not layout.chat:
        return examples
    if all(isinstance(x, str) for x in examples):
        raise InputError(f"--chat is for prompts and answers, and {name} holds documents.")
    return [as_example(([{"role": "user", "content": x[0]}], x[1])) if isinstance(x, Pair) else x for x in examples]


def _suffix(path: PathLike) -> str:
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def _from_table(name: str, layout: Layout, reading: Mapping[str, Any], say: Callable[[str], None]) -> list[Example]:
    from hotloop.jobs.text_columns import read_text_columns  # the readers of tables are slow to import
    from hotloop.tables.files.csv_reader import CsvOptions

    if not layout.names:
        raise InputError(f"{name} is a table, so name its columns: --text COL, or --prompt COL and --answer COL.")
    columns = read_text_columns(name, layout.names, CsvOptions(**reading), say)
    return [*columns[0]] if layout.text is not None else list(map(Pair, *columns))


def _from_json(name: str, layout: Layout, encoding: str) -> list[Example]:
    examples = []
    lines = read_lines(name, encoding)
    is_list = _suffix(name) == ".json" and next(filter(None, map(str.strip, lines)), "").startswith("[")
    for place, record in json_records(lines, name, is_list):
        try:
            examples.append(_example_in(record, layout))
        except InputError as error:
            raise InputError(f"{place} of {name}: {error}") from None
    return examples


def _example_in(record: Any, layout: Layout) -> Example:
    if not isinstance(record, dict):
        return as_example(record)
    choices = (layout.names,) if layout.names else _USUAL_KEYS
    for keys in choices:
        if all(key in record for key in keys):
            return as_example(record[keys[0]] if len(keys) == 1 else [record[key] for key in keys])
    wanted = " and ".join(map(repr, layout.names)) or "'text', 'messages', or 'prompt' and 'answer'"
    advice = "Name the keys with --text, or with --prompt and --answer"
    raise InputError(f"It needs {wanted}, and has {', '.join(map(repr, record)) or 'nothing'}. {advice}.")
