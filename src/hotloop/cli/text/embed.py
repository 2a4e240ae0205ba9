"""`hotloop embed`."""

from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hotloop.cli import options
from hotloop.cli.terminal import say

_OWN = "[default: the model's own]"


def embed(
    file: Annotated[
        Path, Argument(metavar="FILE", help="Texts, one a line, or - for standard input. With --text, a table.")
    ],
    pretrained: Annotated[
        str, Option(metavar="NAME", help="A name on the Hugging Face Hub, a folder, or a saved Embedder.")
    ],
    out: Annotated[Path, Option(metavar="FILE.npy", help="The array to write, with a row for each text.")],
    text: Annotated[str | None, Option(metavar="NAME|first|last", help="The table's column of texts.")] = None,
    prompt: Annotated[str | None, Option(metavar="TEXT", help=f"Goes before each text. {_OWN}")] = None,
    prompt_name: Annotated[
        str | None, Option(metavar="NAME", help="One of the model's prompts, such as query.")
    ] = None,
    pooling: Annotated[str | None, Option(metavar="mean|first|last", help=f"Of the tokens' states. {_OWN}")] = None,
    normalize: Annotated[bool | None, Option("--normalize/--no-normalize", help=f"To a length of 1. {_OWN}")] = None,
    max_length: Annotated[int | None, Option(metavar="N", min=1, help=f"The most tokens in a text. {_OWN}")] = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Such as cp1251. [default: utf-8 for lines, recognized for a table]")
    ] = None,
    skip_lines: options.SkipLines = None,
    sheet: options.Sheet = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Write a vector for each text, from a pretrained model. The file may be larger than memory."""
    from hotloop.jobs import embedding
    from hotloop.storage.atomic import require_writable

    require_writable(out, file, pretrained)
    embedding.require_name_of_an_array(out)
    reading = {"header": header, "delimiter": delimiter, "encoding": encoding, "skip_lines": skip_lines, "sheet": sheet}
    pieces = embedding.text_pieces(file, text, reading, say)
    first = next(pieces, [])  # a file that cannot be read is refused before a model is downloaded
    settings = {"pooling": pooling, "normalize": normalize, "max_length": max_length}
    embedder = embedding.open_embedder(pretrained, settings, device, precision)
    rows = embedding.embed(embedder, chain([first], pieces), out, prompt, prompt_name, say)
    place = f"on {embedder.device} in {embedder.precision}"
    say(f"wrote {rows:,} vectors of {embedder.dimensions:,} numbers to {out}, {place}")
