"""`hotloop train-text`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hotloop.cli import options
from hotloop.cli.terminal import metrics_line, print_json, print_result, say
from hotloop.cli.text.translate import BleuTokenizer, Encoding
from hotloop.errors import InputError


def _file(text: str) -> Any:
    return Option(metavar="FILE", help=text)


def train_text(
    out: options.Out,
    pairs: Annotated[
        Path | None, Argument(metavar="[PAIRS]", help="Lines of a source, a tab and a target; gzipped if named .gz.")
    ] = None,
    source: Annotated[Path | None, _file("Sources, one a line, in place of PAIRS.")] = None,
    target: Annotated[Path | None, _file("The target of each line of --source.")] = None,
    validation: Annotated[Path | None, _file("Pairs that pick the best epoch. [default: keep the last]")] = None,
    validation_target: Annotated[Path | None, _file("The targets, if --validation holds sources alone.")] = None,
    test: Annotated[Path | None, _file("Pairs to score the model on.")] = None,
    test_target: Annotated[Path | None, _file("The targets, if --test holds sources alone.")] = None,
    warm_start: options.WarmStart = None,
    bleu_tokenizer: BleuTokenizer = None,
    encoding: Encoding = "utf-8",
    header: options.Header = None,
    width: Annotated[int | None, options.count("Of each token's vector.")] = None,
    heads: Annotated[int | None, options.count("Of attention.", "width / 64, and at least 4")] = None,
    layers: Annotated[int | None, options.count("In the encoder, and in the decoder.")] = None,
    feed_forward: Annotated[int | None, options.count("Hidden units in each layer.", "4 x width")] = None,
    vocab_size: Annotated[int | None, options.count("The most subwords.")] = None,
    dropout: Annotated[float | None, Option(metavar="RATE", help="Of dropout. [default: by the corpus]")] = None,
    epochs: Annotated[int | None, options.count("Passes over the pairs.")] = None,
    batch_tokens: Annotated[int | None, options.count("Tokens of the longer side in each step.")] = None,
    learning_rate: Annotated[float | None, Option(metavar="RATE", help="At its peak. [default: by the width]")] = None,
    max_length: Annotated[int, Option(metavar="N", min=1, help="The most tokens in a line.")] = 256,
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
    """Train a translator on sentence pairs, save it, and score it."""
    from hotloop.text.translation import commands

    first = pairs or source
    if first is None or (pairs and (source or target)) or (source and not target):
        raise InputError("Give either a file of pairs, or both --source and --target.")
    files = {"training": (first, target)}
    for purpose, path, targets in (("validation", validation, validation_target), ("test", test, test_target)):
        if path:
            files[purpose] = path, targets
        elif targets:
            raise InputError(f"--{purpose}-target needs --{purpose}, with the sources.")
    settings = {
        "width": width,
        "heads": heads,
        "layers": layers,
        "feed_forward": feed_forward,
        "vocab_size": vocab_size,
        "dropout": dropout,
        "epochs": epochs,
        "batch_tokens": batch_tokens,
        "learning_rate": learning_rate,
        "max_length": max_length,
        "random_state": seed,
    }
    reading = {"encoding": encoding, "header": header}
    run = {"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss}
    result = commands.train(
        files,
        out,
        warm_start=warm_start,
        reading=reading,
        settings=settings,
        placement={"device": device, "precision": precision, "deterministic": deterministic},
        run=run,
        bleu_tokenizer=bleu_tokenizer,
        say=say,
    )
    if as_json:
        print_json(result)
    elif result["test"]:
        print_result(f"test: {metrics_line(result['test'])}")
