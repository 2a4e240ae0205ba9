"""`hotloop train-classifier`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hotloop.cli import options
from hotloop.cli.terminal import metrics_line, print_json, print_result, say


def train_classifier(
    data: options.Data,
    text: Annotated[str, Option(metavar="NAME|first|last", help="The column of texts.")],
    target: Annotated[str, Option(metavar="NAME|first|last", help="The column of labels.")],
    out: options.Out,
    pretrained: Annotated[
        str | None, Option(metavar="NAME", help="A model on the Hugging Face Hub, or a folder.")
    ] = None,
    warm_start: options.WarmStart = None,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Rows to score the model on. [default: a fifth of DATA]")
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="FILE", help="Rows that pick the best epoch. [default: a share of DATA]")
    ] = None,
    validation_fraction: Annotated[
        float | None, Option(metavar="SHARE", help="That share. 0 keeps the last epoch. [default: by the rows]")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="A page of scores and charts to write.")] = None,
    not_missing: Annotated[
        list[str] | None, Option(metavar="WORD", help="A usual mark, such as NA, that is a label here. Repeatable.")
    ] = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    skip_lines: options.SkipLines = None,
    sheet: options.Sheet = None,
    lora: options.Lora = None,
    epochs: Annotated[int | None, options.count("Passes over the rows.", "by their number")] = None,
    batch_size: Annotated[int | None, options.count("Texts in each step, on average.", "by their number")] = None,
    learning_rate: Annotated[float | None, Option(metavar="RATE", help="At its peak. [default: by the model]")] = None,
    max_length: Annotated[int | None, options.count("The most tokens in a text.", "the model's")] = None,
    checkpoint: options.Checkpoint = None,
    resume: options.Resume = False,
    max_seconds: options.MaxSeconds = None,
    target_loss: options.TargetLoss = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides the splits, the head, shuffles and dropout.")] = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    deterministic: options.Deterministic = False,
    as_json: options.Json = False,
) -> None:
    """Fine-tune a pretrained model to label the texts of a table, save it, and score it."""
    from hotloop.jobs import classifying
    from hotloop.tables.files.csv_reader import CsvOptions

    settings = {
        "pretrained": pretrained,
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "max_length": max_length,
        "lora": lora,
        "validation_fraction": validation_fraction,
        "random_state": seed,
        "device": device,
        "precision": precision,
        "deterministic": deterministic,
    }
    reading = CsvOptions(header, delimiter, None, encoding, skip_lines, tuple(not_missing or ()), sheet=sheet)
    run = {"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss}
    files = {"warm_start": warm_start, "test": test, "validation": validation, "report": report}
    result = classifying.train(
        data, out, text=text, target=target, **files, options=reading, settings=settings, run=run, say=say
    )
    if as_json:
        print_json(result)
    else:
        print_result(f"test: {metrics_line(result['test']) or 'too few rows to hold any out'}")
