"""`hotloop predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hotloop.cli.options import Data, Device, Header, Model, Precision
from hotloop.cli.terminal import say


def predict(
    model: Model,
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write.")],
    header: Header = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Write each row's prediction, and its probability of each class."""
    from hotloop.models import table_files

    rows = table_files.predict(model, data, out, header=header, device=device, precision=precision)
    say(f"wrote {rows:,} rows to {out}")
