"""`hotloop predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hotloop.cli import options
from hotloop.cli.terminal import say


def predict(
    model: options.Model,
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write.")],
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    skip_lines: options.SkipLines = None,
    day_first: options.DayFirst = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Write each row's prediction, and its probability of each class."""
    from hotloop.storage.atomic import require_writable
    from hotloop.tables.commands import predicting
    from hotloop.tables.files.csv_reader import CsvOptions

    require_writable(out, model, data)
    reading = CsvOptions(header, delimiter, decimal, encoding, skip_lines)
    estimator = predicting.load_estimator(model, device, precision, day_first)
    rows = predicting.predict(estimator, data, reading, out, say)
    say(f"wrote {rows:,} rows to {out}")
