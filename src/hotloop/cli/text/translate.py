"""`hotloop translate` and `hotloop score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hotloop.cli.options import Device, Header, Precision
from hotloop.cli.terminal import write_lines

Encoding = Annotated[str, Option(metavar="NAME", help="Of the text that is read, such as utf-16 or cp1252.")]
BleuTokenizer = Annotated[
    str | None, Option(metavar="NAME", help="sacreBLEU's, such as 13a, zh, char or intl. [default: by the script]")
]
_Model = Annotated[Path, Argument(metavar="MODEL", help="A model file from `hotloop train-text`.")]


def translate(
    model: _Model,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Sentences, one a line. [default: standard input]")
    ] = None,
    beam: Annotated[
        int | None, Option(metavar="N", min=1, help="Hypotheses kept; 1 is greedy. [default: 4, or 1 to sample]")
    ] = None,
    n_best: Annotated[
        int | None, Option(metavar="N", min=1, help="Write each line as a JSON list of so many, with their scores.")
    ] = None,
    length_penalty: Annotated[float, Option(metavar="POWER", help="Higher favours longer lines.")] = 1.0,
    temperature: Annotated[float, Option(metavar="T", help="Above 0, sample in place of searching.")] = 0.0,
    top_k: Annotated[int | None, Option(metavar="N", min=1, help="Sample from so many best tokens.")] = None,
    top_p: Annotated[float, Option(metavar="SHARE", help="Sample from the best tokens with this share.")] = 1.0,
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides the samples.")] = 0,
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Translate text, with a line of UTF-8 out for each line in. A pipe's lines are answered as they come."""
    from hotloop.text.translation import commands

    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    search = {"beam": beam, "length_penalty": length_penalty, **sampling}
    placement = {"device": device, "precision": precision}
    for lines in commands.translate(model, file, encoding=encoding, search=search, n_best=n_best, **placement):
        write_lines(lines)


def score(
    model: _Model,
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="Lines of a source, a tab and a target, or sources alone.")],
    target: Annotated[Path | None, Option(metavar="FILE", help="The targets, if PAIRS holds sources alone.")] = None,
    length_penalty: Annotated[float, Option(metavar="POWER", help="1 gives the mean a token, and 0 the sum.")] = 1.0,
    encoding: Encoding = "utf-8",
    header: Header = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Write the log probability that a translator gives each pair's target, with a line out for each line in."""
    from hotloop.text.translation import commands

    reading, placement = {"encoding": encoding, "header": header}, {"device": device, "precision": precision}
    write_lines(commands.score(model, (pairs, target), reading=reading, length_penalty=length_penalty, **placement))
