"""Results to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Mapping
from typing import Any


def say(message: str) -> None:
    """One line of progress or trouble."""
    print(printable(message), file=sys.stderr, flush=True)


def printable(message: str) -> str:
    """Control characters from a user's file are shown, not obeyed."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)


def print_json(result: Mapping[str, Any]) -> None:
    """Strict JSON, in which an undefined metric is null."""
    print(json.dumps(json.loads(json.dumps(result), parse_constant=lambda constant: None)))


def metrics_line(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:{'.6g' if name in ('rmse', 'mae') else '.4f'}}" for name, value in metrics.items())
