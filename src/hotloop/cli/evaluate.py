"""`hotloop evaluate`."""

from typing import Annotated

from typer import Option

from hotloop.cli.options import Data, Device, Header, Json, Model, Precision
from hotloop.cli.terminal import metrics_line, print_json


def evaluate(
    model: Model,
    data: Data,
    target: Annotated[
        str | None, Option(metavar="NAME|first|last", help="The column to score on. [default: as in training]")
    ] = None,
    header: Header = None,
    device: Device = "auto",
    precision: Precision = "auto",
    as_json: Json = False,
) -> None:
    """Score a model on a CSV file that holds its target."""
    from hotloop.models import table_files

    metrics = table_files.evaluate(model, data, target=target, header=header, device=device, precision=precision)
    if as_json:
        print_json(metrics)
    else:
        print(metrics_line(metrics))
