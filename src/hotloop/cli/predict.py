"""`hotloop predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hotloop.cli import options
from hotloop.cli.terminal import say
from hotloop.errors import InputError


def predict(
    model: options.Model,
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write: CSV, or Parquet if named .parquet.")],
    keep: Annotated[
        list[str] | None, Option(metavar="NAME|first|last", help="Copy this column as it is written. Repeatable.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Also write the three columns that count most for each row, and by how much.")
    ] = False,
    interval: options.Interval = None,
    text: options.TextColumn = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    skip_lines: options.SkipLines = None,
    sheet: options.Sheet = None,
    day_first: options.DayFirst = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Write each row's prediction, and its probability of each class."""
    from hotloop.storage.atomic import require_writable
    from hotloop.storage.model_file import kind_of
    from hotloop.tables.files.csv_reader import CsvOptions

    require_writable(out, model, data)
    reading = CsvOptions(header, delimiter, decimal, encoding, skip_lines, sheet=sheet)
    kind = kind_of(model)
    require_regressor(kind, interval)
    if is_text_classifier(kind, text):
        from hotloop.jobs import classifying

        if explain:
            raise InputError("--explain is for a model from `hotloop train`.")
        classifier = classifying.load_classifier(model, device=device, precision=precision)
        rows = classifying.predict(classifier, data, text, reading, out, keep or [], say)
    else:
        from hotloop.tables.commands import predicting

        estimator = predicting.load_estimator(model, device, precision, day_first)
        rows = predicting.predict(estimator, data, reading, out, keep or [], say, explain, interval)
    say(f"wrote {rows:,} rows to {out}")


def require_regressor(kind: str | None, interval: float | None) -> None:
    if interval is not None and kind not in ("regressor", "ensemble regressor", None):
        raise InputError("--interval is for a regression from `hotloop train`.")


def is_text_classifier(kind: str | None, text: str | None) -> bool:
    """`kind` is a model file's, and None for a file that `load` will refuse."""
    if text is not None and kind not in ("text-classifier", None):
        raise InputError("--text is for a model from `hotloop train-classifier`.")
    return kind == "text-classifier"
