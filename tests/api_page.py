"""Writes docs/api.md from the docstrings of the public names: `make api-page`."""

import inspect
import re
from pathlib import Path

import hotloop as hl

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
_INTRODUCTION = """\
# Reference

Every public name, with `import hotloop as hl`. `make api-page` writes this page from the docstrings. The estimators
also have the methods that scikit-learn gives any estimator, such as `score` and `get_params`.
"""
# What the engine calls on these classes, and a user has no need of.
_INTERNAL = {
    "Scope.random_key",
    "Scope.adapted",
    "LoRA.forward",
    *(f"Sequences.{x}" for x in ("width", "one_each", "offsets_input")),
}
_INTERNAL |= {f"Optimizer.{x}" for x in ("of_group", "for_others_than_weights", "at_rate", "settings", "update")}
_ARGUMENT = re.compile(r"\w+(, \w+)*: ")


def public_names():
    """For each package's name as a user writes it: the package, and what it exports apart from other packages."""
    for prefix, package in {"hl": hl, "hl.nn": hl.nn, "hl.optim": hl.optim, "hl.ops": hl.ops}.items():
        things = {name: getattr(package, name) for name in package.__all__}
        yield prefix, package, {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}


def members(cls):
    """A class's public methods and properties, less those of other libraries and of a base that has its own entry."""
    exported = [thing for _, _, things in public_names() for thing in things.values()]
    found = {}
    for owner in reversed(cls.__mro__):
        if owner.__module__.startswith("hotloop") and (owner is cls or owner not in exported):
            for name, member in vars(owner).items():
                if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                    found[name] = member
    shown = [name for name in found if _INTERNAL.isdisjoint([cls.__name__, f"{cls.__name__}.{name}"])]
    return {name: found[name] for name in shown if found[name].__doc__}


def _signature(thing):
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):  # a property, or an exception
        return ""
    shown = [x.replace(annotation=x.empty) for x in parameters if x.name != "self" and not x.name.startswith("_")]
    return str(inspect.Signature(shown))


def _markdown(thing):
    """The docstring, with its lines of `argument: meaning` as a list."""
    paragraphs = []
    for paragraph in (inspect.getdoc(thing) or "").split("\n\n"):
        if paragraph.startswith("class "):
            paragraph = f"```python\n{paragraph}\n```"
        elif _ARGUMENT.match(paragraph):
            paragraph = re.sub(r"^(\w+(?:, \w+)*): ", r"- `\1`: ", paragraph, flags=re.MULTILINE)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def page():
    parts = [_INTRODUCTION.strip()]
    for prefix, package, things in public_names():
        parts += [f"## {prefix}", _markdown(package)]
        for name, thing in things.items():
            parts += [f"### {name}", f"`{prefix}.{name}{_signature(thing)}`", _markdown(thing)]
            for member_name, member in (members(thing) if inspect.isclass(thing) else {}).items():
                parts += [f"**`{name}.{member_name}{_signature(member)}`**", _markdown(member)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
