"""`hotloop predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hotloop.cli.options import (
    Data,
    DayFirst,
    Decimal,
    Delimiter,
    Device,
    Encoding,
    Header,
    Model,
    Precision,
    SkipLines,
)
from hotloop.cli.terminal import say


def predict(
    model: Model,
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write.")],
    header: Header = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    skip_lines: SkipLines = None,
    day_first: DayFirst = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Write each row's prediction, and its probability of each class."""
    from hotloop.storage.atomic import require_writable
    from hotloop.tables.commands import predicting
    from hotloop.tables.files.csv_reader import CsvOptions

    require_writable(out, model, data)
    options = CsvOptions(header, delimiter, decimal, encoding, skip_lines)
    estimator = predicting.load_estimator(model, device, precision, day_first)
    rows = predicting.predict(estimator, data, options, out, say)
    say(f"wrote {rows:,} rows to {out}")
