"""Conversations as text, by a model's chat template. A template is another's code, so it runs in jinja2's sandbox."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from hotloop.errors import FileError, InputError
from hotloop.text.language.tokens import Tokens
from hotloop.text.pretrained.model import Pretrained

Messages = list[dict[str, Any]]


def plain_template(tokens: Tokens) -> str:
    """For a model that has none and is trained on conversations. The end token closes each turn, so no text can."""
    start, end = (json.dumps(tokens.spelling(x[0]), ensure_ascii=False) for x in (tokens.start, tokens.ends))
    return (
        "{{ " + start + " }}{% for message in messages %}"
        "{{ message['role'] + ':\\n' + message['content'] + " + end + " }}{% endfor %}"
        "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
    )


def template_of(model: Pretrained) -> str | None:
    found = model.documents.get("chat_template.jinja") or model.settings("tokenizer_config.json").get("chat_template")
    if isinstance(found, list):  # of named ones
        found = next((x.get("template") for x in found if isinstance(x, dict) and x.get("name") == "default"), None)
    return found if isinstance(found, str) else None


class Chat:
    def __init__(self, model: Pretrained, tokens: Tokens) -> None:
        self._name, self._source, self._tokens = model.name, template_of(model), tokens
        self._spellings = tokens.spellings()

    def render(self, messages: Messages, awaits_answer: bool) -> str:
        """For `Tokens.encode`. Only the template can write a control token: what the messages hold stays text."""
        template, given = self._template, {"tools": None, "documents": None, **self._spellings}
        try:
            return str(template.render(messages=self._literal(messages), add_generation_prompt=awaits_answer, **given))
        except Exception as error:  # a template may fail in any way that an expression can
            raise InputError(f"The chat template of {self._name} refuses a conversation: {error}") from None

    def _literal(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._literal(key): self._literal(x) for key, x in value.items()}
        if isinstance(value, list):
            return list(map(self._literal, value))
        return self._tokens.literal(value) if isinstance(value, str) else value

    @cached_property
    def _template(self) -> Any:
        if self._source is None:
            raise InputError(f"{self._name} has no chat template, so give it plain text, or train it on conversations.")
        try:
            return _environment().from_string(self._source)
        except Exception as error:
            raise FileError(f"The chat template of {self._name} is damaged: {error}") from None


def _environment() -> Any:
    """With the settings and the functions that Transformers gives to templates."""
    from jinja2 import ext, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` marks the answers for Transformers, and adds no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    return environment


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Unlike jinja2's own, it leaves the characters of HTML alone."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: str) -> NoReturn:
    raise InputError(message)
