"""`hotloop train`."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from hotloop.cli.options import Data, Device, Header, Json, Precision
from hotloop.cli.terminal import metrics_line, print_json, say


def _widths(text: str) -> tuple[int, ...]:
    parts = text.split(",") if text else []
    if not all(part.strip().isdecimal() and int(part) for part in parts):
        raise BadParameter(
            f"give positive widths with commas between, such as 1024,1024, not {text!r}.", param_hint="--hidden"
        )
    return tuple(map(int, parts))


def train(
    data: Data,
    target: Annotated[str, Option(metavar="NAME|first|last", help="The column to predict.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Rows to score the model on. [default: a fifth of DATA]")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to leave out. Repeatable.")] = None,
    task: Annotated[str, Option(metavar="auto|classification|regression", help="auto goes by the target.")] = "auto",
    header: Header = None,
    hidden: Annotated[str | None, Option(metavar="N,N,...", help="The hidden layers. [default: 128,128]")] = None,
    activation: Annotated[
        str | None, Option(metavar="relu|gelu|silu|tanh|sigmoid", help="Of the hidden layers. [default: relu]")
    ] = None,
    dropout: Annotated[float | None, Option(metavar="RATE", help="After each hidden layer. [default: 0]")] = None,
    epochs: Annotated[
        int | None, Option(metavar="N", min=1, help="The most passes over the rows. [default: by their number]")
    ] = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", min=1, help="Rows in each step. [default: by their number]")
    ] = None,
    learning_rate: Annotated[float | None, Option(metavar="RATE", help="Adam's rate. [default: 0.001]")] = None,
    early_stopping: Annotated[
        bool | None, Option(help="Validate on a tenth of the rows, and keep the best epoch. [default: from 200 rows]")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides the splits, weights and shuffles.")] = 0,
    device: Device = "auto",
    precision: Precision = "auto",
    deterministic: Annotated[bool, Option("--deterministic", help="Make a GPU run repeat bit for bit.")] = False,
    as_json: Json = False,
) -> None:
    """Train a classifier or a regressor on a CSV file, save it, and score it."""
    from hotloop.models import table_files

    settings = {
        "hidden_layer_sizes": None if hidden is None else _widths(hidden),
        "activation": activation,
        "dropout": dropout,
        "max_iter": epochs,
        "batch_size": batch_size,
        "learning_rate_init": learning_rate,
        "early_stopping": early_stopping,
        "random_state": seed,
        "device": device,
        "precision": precision,
        "deterministic": deterministic,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    result = table_files.train(
        data, out, target=target, test=test, ignore=ignore or [], task=task, header=header, settings=given, say=say
    )
    say(f"saved {out}")
    if as_json:
        print_json(result)
    else:
        print(f"test: {metrics_line(result['test']) or 'too few rows to hold any out'}")
