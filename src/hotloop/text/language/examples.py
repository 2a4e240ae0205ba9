"""A caller's prompts and examples, checked. An example is a document, a prompt with its answer, or a conversation."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from hotloop.errors import InputError
from hotloop.text.language.chat import Messages

T = TypeVar("T")


class Pair(NamedTuple):
    prompt: str
    answer: str


Prompt = str | Messages
Example = str | Pair | Messages


def as_prompts(given: Any) -> list[Prompt]:
    return _checked(given, "prompts", as_prompt)


def as_examples(given: Any, name: str) -> list[Example]:
    return _checked(given, name, as_example)


def as_prompt(given: Any) -> Prompt:
    if isinstance(given, str):
        return _as_text(given)
    if not _is_conversation(given):
        raise InputError(f"A prompt is a string or a list of messages, got {_shown(given)}.")
    return list(map(_as_message, given))


def as_example(given: Any) -> Example:
    if isinstance(given, str):
        return _as_text(given)
    if _is_conversation(given):
        messages = list(map(_as_message, given))
        if not any(message["role"] == "assistant" for message in messages[1:]):
            raise InputError('A conversation needs an answer: a message with the role "assistant", after another.')
        return messages
    if not isinstance(given, tuple | list) or len(given) != 2 or not isinstance(given[1], str):
        raise InputError(f"An example is a string, a (prompt, answer) or a list of messages, got {_shown(given)}.")
    prompt, answer = as_prompt(given[0]), _as_text(given[1])
    return Pair(prompt, answer) if isinstance(prompt, str) else [*prompt, {"role": "assistant", "content": answer}]


def texts_in(examples: Iterable[Example]) -> Iterator[str]:
    for example in examples:
        if isinstance(example, list):
            yield from (text for message in example for text in (message["role"], message["content"]))
        else:
            yield from [example] if isinstance(example, str) else example


def predicted_bytes(example: Example) -> int:
    """The size in UTF-8 of the text that counts in the loss: a whole document, or the answers."""
    if isinstance(example, list):
        return sum(len(message["content"].encode()) for message in example[1:] if message["role"] == "assistant")
    return len((example if isinstance(example, str) else example.answer).encode())


def require_text(examples: Sequence[Example], name: str) -> None:
    if not any(map(predicted_bytes, examples)):
        raise InputError(f"There is no text to predict in {name}.")


def _checked(given: Any, name: str, check: Callable[[Any], T]) -> list[T]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | set | frozenset)
    if not is_list or getattr(given, "ndim", 1) != 1:
        raise InputError(f"{name} must be a list, got {type(given).__name__}. Put a single one in a list.")
    checked = []
    for place, each in enumerate(given):
        try:
            checked.append(check(each))
        except InputError as error:
            advice = " Put a single conversation in a list." if isinstance(each, Mapping) and "role" in each else ""
            raise InputError(f"In {name}, at position {place:,} (counting from 0): {error}{advice}") from None
    return checked


def _is_conversation(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and isinstance(given[0], Mapping)


def _as_message(given: Any) -> dict[str, Any]:
    """Only plain data reaches a template."""
    if not isinstance(given, Mapping) or not all(isinstance(given.get(key), str) for key in ("role", "content")):
        raise InputError(f'A message is a dict with a string for "role" and for "content", got {_shown(given)}.')
    try:
        written = json.dumps({key: x for key, x in given.items() if x is not None}, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"A message may hold only what JSON can, got {_shown(given)}.") from None
    return dict(json.loads(_as_text(written)))


def _as_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("The text is not valid Unicode.") from None
    return str(text)


def _shown(given: Any) -> str:
    text = repr(given)
    return text if len(text) <= 80 else f"{text[:80]}..."
