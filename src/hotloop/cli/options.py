"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hotloop.backends import expect_device


def _started(device: str) -> str:
    """The GPU starts as soon as this option is read, and so during a command's imports."""
    expect_device(device)
    return device


Model = Annotated[Path, Argument(metavar="MODEL", help="A model file, from a command that trains or `save`.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A table: CSV, TSV, JSON Lines, Excel, Parquet or .npy.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row holds names. [default: recognized]")
]
Delimiter = Annotated[
    str | None, Option(metavar="CHARACTER|tab|space", help="What separates the cells. [default: recognized]")
]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The decimal mark. [default: recognized]")]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024. [default: recognized]")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Such as cp1251. [default: recognized]")]
SkipLines = Annotated[int | None, Option(metavar="N", min=0, help="Lines above the table. [default: recognized]")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="Of a workbook. [default: the first that has cells]")]
_DEVICE: dict[str, Any] = {"metavar": "auto|cpu|cuda", "help": "auto takes a GPU if there is one."}
Device = Annotated[str, Option(**_DEVICE, callback=_started, is_eager=True)]
MeasuredDevice = Annotated[str, Option(**_DEVICE)]  # a benchmark leaves it to the processes that it times
Precision = Annotated[str, Option(metavar="auto|bf16|fp32|fp32-strict", help="auto is bf16 on a GPU, else fp32.")]
Deterministic = Annotated[bool, Option("--deterministic", help="Make a GPU run repeat bit for bit.")]
Out = Annotated[Path, Option(metavar="MODEL", help="The model file to write.")]
Lora = Annotated[
    int | None, Option(metavar="RANK", min=1, help="Train additions of this rank. [default: train all weights]")
]
WarmStart = Annotated[Path | None, Option(metavar="MODEL", help="Go on from this model file's weights and vocabulary.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Checkpoint = Annotated[Path | None, Option(metavar="FILE", help="Save the run here as it goes, and on Ctrl-C.")]
Resume = Annotated[bool, Option("--resume", help="Go on with the run in --checkpoint, given the same other options.")]
MaxSeconds = Annotated[float | None, Option(metavar="S", help="Stop training after about this long.")]
MemoryBudget = Annotated[
    str | None, Option(metavar="SIZE", help="Stream a table larger than this, such as 2GB. [default: by the memory]")
]
TargetLoss = Annotated[float | None, Option(metavar="L", help="Stop once an epoch's training loss is at most this.")]
Interval = Annotated[
    float | None, Option(metavar="COVERAGE", help="Add the ends of a regressor's intervals of this share, such as 0.9.")
]
TextColumn = Annotated[
    str | None,
    Option(metavar="NAME|first|last", help="The column of texts, for a model of text. [default: as in training]"),
]


def count(text: str, default: str = "by the corpus") -> Any:
    """An option that takes a positive integer, with its `default` in words."""
    return Option(metavar="N", min=1, help=f"{text} [default: {default}]")
