"""`hotloop train-lm`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hotloop.cli import options
from hotloop.cli.terminal import metrics_line, print_json, print_result, say

PromptColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column or the key of a language model's prompts.")
]
AnswerColumn = Annotated[str | None, Option(metavar="NAME", help="That of their answers, which alone are scored.")]
Lines = Annotated[bool, Option("--lines", help="Each line of plain text is a document. [default: the file is one]")]
AsChat = Annotated[bool, Option("--chat", help="Put each prompt and its answer in the model's chat template.")]


def _rate(text: str, default: str) -> Any:
    return Option(metavar="RATE", help=f"{text} [default: {default}]")


def train_lm(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Plain text, JSON Lines or a table; gzipped if named .gz.")
    ],
    out: options.Out,
    pretrained: Annotated[
        str | None, Option(metavar="NAME", help="A model on the Hugging Face Hub, or a folder. [default: from nothing]")
    ] = None,
    warm_start: options.WarmStart = None,
    validation: Annotated[
        Path | None, Option(metavar="FILE", help="Text that picks the best epoch. [default: a share of FILE]")
    ] = None,
    validation_fraction: Annotated[
        float | None, Option(metavar="SHARE", help="That share. 0 keeps the last epoch. [default: by the corpus]")
    ] = None,
    test: Annotated[Path | None, Option(metavar="FILE", help="Text to score the model on.")] = None,
    text: Annotated[str | None, Option(metavar="NAME", help="The column or the key of the documents.")] = None,
    prompt: PromptColumn = None,
    answer: AnswerColumn = None,
    lines: Lines = False,
    chat: AsChat = False,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Such as cp1252. [default: utf-8, or recognized for a table]")
    ] = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    skip_lines: options.SkipLines = None,
    sheet: options.Sheet = None,
    lora: options.Lora = None,
    width: Annotated[int | None, options.count("Of each token's vector.")] = None,
    heads: Annotated[int | None, options.count("Of attention.", "width / 64, and at least 2")] = None,
    layers: Annotated[int | None, options.count("Blocks in the model.")] = None,
    feed_forward: Annotated[int | None, options.count("Hidden units in each block.", "8/3 x width")] = None,
    vocab_size: Annotated[int | None, options.count("The most subwords.")] = None,
    max_length: Annotated[int | None, options.count("Tokens in a window.", "by the corpus or the model")] = None,
    epochs: Annotated[int | None, options.count("Passes over the text.")] = None,
    batch_tokens: Annotated[int | None, options.count("Tokens in each step.")] = None,
    dropout: Annotated[float | None, _rate("Of dropout.", "by the corpus or the model")] = None,
    learning_rate: Annotated[float | None, _rate("At its peak.", "by the model's size")] = None,
    weight_decay: Annotated[float | None, _rate("Of the matrices.", "by the length of the run")] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides the weights, shuffles and dropout.")] = 0,
    checkpoint: options.Checkpoint = None,
    resume: options.Resume = False,
    max_seconds: options.MaxSeconds = None,
    target_loss: options.TargetLoss = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    deterministic: options.Deterministic = False,
    as_json: options.Json = False,
) -> None:
    """Train a language model on text, or on prompts and answers, from nothing or from a pretrained one."""
    from hotloop.jobs import language
    from hotloop.jobs.example_files import Layout

    settings = {
        "pretrained": pretrained,
        "width": width,
        "heads": heads,
        "layers": layers,
        "feed_forward": feed_forward,
        "vocab_size": vocab_size,
        "dropout": dropout,
        "epochs": epochs,
        "batch_tokens": batch_tokens,
        "learning_rate": learning_rate,
        "weight_decay": weight_decay,
        "max_length": max_length,
        "lora": lora,
        "validation_fraction": validation_fraction,
        "random_state": seed,
    }
    result = language.train(
        {"training": files, "validation": [validation] if validation else [], "test": [test] if test else []},
        out,
        warm_start=warm_start,
        layout=Layout(text, prompt, answer, lines, chat),
        reading={
            "header": header,
            "delimiter": delimiter,
            "encoding": encoding,
            "skip_lines": skip_lines,
            "sheet": sheet,
        },
        settings=settings,
        placement={"device": device, "precision": precision, "deterministic": deterministic},
        run={"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss},
        say=say,
    )
    if as_json:
        print_json(result)
    elif result["test"]:
        print_result(f"test: {metrics_line(result['test'])}")
