"""`hotloop evaluate`."""

from typing import Annotated

from typer import Option

from hotloop.cli.options import (
    Data,
    DayFirst,
    Decimal,
    Delimiter,
    Device,
    Header,
    Json,
    Model,
    Precision,
    Sheet,
    SkipLines,
    TextColumn,
)
from hotloop.cli.predict import is_text_classifier
from hotloop.cli.terminal import metrics_line, print_json, print_result, say
from hotloop.cli.text.train_lm import AnswerColumn, AsChat, Lines, PromptColumn
from hotloop.cli.text.translate import BleuTokenizer
from hotloop.errors import InputError


def evaluate(
    model: Model,
    data: Data,
    target: Annotated[
        str | None,
        Option(
            metavar="NAME|first|last",
            help="The column to score on, or a translator's file of targets. [default: as in training]",
        ),
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="How much each row of a table counts. [default: as in training]")
    ] = None,
    text: TextColumn = None,
    prompt: PromptColumn = None,
    answer: AnswerColumn = None,
    lines: Lines = False,
    chat: AsChat = False,
    header: Header = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    skip_lines: SkipLines = None,
    sheet: Sheet = None,
    day_first: DayFirst = None,
    beam: Annotated[int, Option(metavar="N", min=1, help="The hypotheses that a translator keeps.")] = 4,
    bleu_tokenizer: BleuTokenizer = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Of DATA, such as utf-16 or cp1252.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    as_json: Json = False,
) -> None:
    """Score a model on a table that holds its target, a translator on pairs, or a language model on text."""
    from hotloop.storage.model_file import kind_of

    kind = kind_of(model)
    if kind not in ("language-model", None) and (prompt or answer or lines or chat):
        raise InputError("--prompt, --answer, --lines and --chat are for a model from `hotloop train-lm`.")
    if kind in ("language-model", "text-classifier", "translator") and weight is not None:
        raise InputError("--weight is for a model from `hotloop train`.")
    if kind == "language-model":
        from hotloop.jobs import language
        from hotloop.jobs.example_files import Layout

        if target is not None:
            raise InputError("A language model has no --target. Give --text, or --prompt and --answer.")
        layout, placement = Layout(text, prompt, answer, lines, chat), {"device": device, "precision": precision}
        form = {
            "header": header,
            "delimiter": delimiter,
            "encoding": encoding,
            "skip_lines": skip_lines,
            "sheet": sheet,
        }
        metrics = language.evaluate(model, data, layout, form, placement, say)
    elif is_text_classifier(kind, text):
        from hotloop.jobs import classifying
        from hotloop.tables.files.csv_reader import CsvOptions

        options = CsvOptions(header, delimiter, decimal, encoding, skip_lines, sheet=sheet)
        classifier = classifying.load_classifier(model, device=device, precision=precision)
        metrics = classifying.evaluate(classifier, data, text, target, options, say)
    elif kind == "translator":
        from hotloop.text.translation import commands

        reading = {"encoding": encoding or "utf-8", "header": header}
        metrics = commands.evaluate(
            model,
            (data, target),
            reading=reading,
            beam=beam,
            bleu_tokenizer=bleu_tokenizer,
            device=device,
            precision=precision,
            say=say,
        )
    else:
        from hotloop.tables.commands import predicting
        from hotloop.tables.files.csv_reader import CsvOptions

        options = CsvOptions(header, delimiter, decimal, encoding, skip_lines, sheet=sheet)
        estimator = predicting.load_estimator(model, device, precision, day_first)
        metrics = predicting.evaluate(estimator, data, options, target, say, weight)
    if as_json:
        print_json(metrics)
    else:
        print_result(metrics_line(metrics))
