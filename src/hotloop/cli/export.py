"""`hotloop export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hotloop.cli.options import Model
from hotloop.cli.terminal import say


def export(model: Model, out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")]) -> None:
    """Write a model as ONNX, with the preparation of a table's columns inside, or a translator as three files."""
    from hotloop.export import command

    say(f"wrote {command.export(model, out)}")
