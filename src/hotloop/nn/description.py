"""Built-in layers, losses and optimizers as JSON, and back.

Any dataclass that a package lists in `__all__` is covered, as `{"type": name, "fields": {...}}`. Saved files hold
these names, so a class or a field is never renamed, and a new field has a default that keeps the old behaviour.
"""

import dataclasses
import inspect
from types import ModuleType
from typing import Any

import numpy as np

from hotloop.errors import InputError


class NotBuiltInError(Exception):
    """Part of a value is the user's own code, which a description cannot hold. The argument names that part."""


def _built_in(package: ModuleType) -> dict[str, Any]:
    exported = {name: getattr(package, name) for name in package.__all__}
    return {name: value for name, value in exported.items() if dataclasses.is_dataclass(value)}


def describe(value: Any, package: ModuleType) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [describe(item, package) for item in value]
    name = type(value).__name__
    if _built_in(package).get(name) is not type(value):
        raise NotBuiltInError(getattr(value, "__name__", name))
    fields = (field.name for field in dataclasses.fields(value) if field.init)
    return {"type": name, "fields": {field: describe(getattr(value, field), package) for field in fields}}


def rebuild(description: Any, package: ModuleType) -> Any:
    """The value that was described. It calls the constructors of the package's own dataclasses, and nothing else."""
    if isinstance(description, list):
        return tuple(rebuild(item, package) for item in description)
    if not isinstance(description, dict):
        return description
    constructor = _built_in(package).get(description["type"])
    if constructor is None:
        raise InputError(f"{package.__name__} has no {description['type']!r}; a later release of hotloop may have.")
    fields = {name: rebuild(value, package) for name, value in description["fields"].items()}
    parameters = inspect.signature(constructor).parameters.values()
    spread = next((fields.pop(each.name) for each in parameters if each.kind is each.VAR_POSITIONAL), ())
    return constructor(*spread, **fields)
