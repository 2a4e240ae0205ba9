"""`hotloop export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from hotloop.cli.options import Model
from hotloop.cli.terminal import say


def export(model: Model, out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")]) -> None:
    """Write a model as ONNX, with the preparation of a table's columns inside, or a translator as three files."""
    from hotloop.loading import load
    from hotloop.optim import SGD
    from hotloop.storage.atomic import require_writable
    from hotloop.storage.model_file import read_model
    from hotloop.text.translation.exporting import translator_paths

    require_writable(out, model)
    kind = read_model(model).kind
    for part in translator_paths(out).values() if kind == "translator" else ():
        require_writable(part, model)
    # A trainer's loss and rule may be its owner's code, which a file does not hold and its outputs do not need.
    stand_ins: dict[str, Any] = {"loss": "squared_error", "optimizer": SGD()} if kind == "trainer" else {}
    written = load(model, device="cpu", precision="fp32", **stand_ins).export(out)
    say(f"wrote {written}")
