"""Reading a published model's settings, with errors that name the one at fault."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hotloop.errors import FileError, InputError, require_integer, require_number

# Transformers' names for the activations that hotloop has.
_ACTIVATIONS = {name: name for name in ("relu", "gelu", "silu", "tanh")} | {"swish": "silu"}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh")


def parsed(text: str, label: str, kind: type = dict) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{label} is damaged: it is not JSON ({error}).") from None
    if not isinstance(value, kind):
        raise FileError(f"{label} is damaged: it holds no {kind.__name__}.")
    return value


@dataclass(frozen=True)
class Config:
    """A setting that is null counts as absent. The defaults are those of Transformers."""

    label: str
    settings: Mapping[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.settings.get(key) is None else self.settings[key]

    def size(self, key: str, default: int | None = None, least: int = 1) -> int:
        require_integer(f"{key} in {self.label}", self.get(key, default), least)
        return int(self.get(key, default))

    def number(self, key: str, default: float) -> float:
        require_number(f"{key} in {self.label}", self.get(key, default))
        return float(self.get(key, default))

    def activation(self, key: str, default: str) -> str:
        self.require(key, default, *_ACTIVATIONS)
        return _ACTIVATIONS[self.get(key, default)]

    def inner(self, key: str) -> "Config":
        """The settings that one setting holds."""
        if not isinstance(self.get(key, {}), dict):
            raise InputError(f"{key} in {self.label} must hold further settings, got {self.get(key)!r}.")
        return Config(f"{key} in {self.label}", self.get(key, {}))

    def require(self, key: str, *supported: Any) -> None:
        """Refuses a setting that would change the model's maths in a way that is not built."""
        if self.get(key) is not None and self.get(key) not in supported:
            raise InputError(f"{self.label} has {key} = {json.dumps(self.get(key))}, which hotloop does not support.")

    def require_no_code(self) -> None:
        if self.get("auto_map"):
            raise InputError(f"{self.label} names code of the model's own (auto_map), and hotloop runs no such code.")
