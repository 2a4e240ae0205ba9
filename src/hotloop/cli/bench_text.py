"""The commands of `hotloop bench` that time a whole job with a pretrained model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hotloop.cli.bench import execute

if TYPE_CHECKING:
    from hotloop.bench.contests.contest import Contest

Pretrained = Annotated[str, Option(metavar="NAME", help="A name on the Hugging Face Hub, or a folder.")]
RandomWeights = Annotated[bool, Option("--random-weights", help="Take only the model's config and tokenizer.")]
Runs = Annotated[int, Option(help="Timed runs of each engine, after its warm-up.")]
TimeLimit = Annotated[float, Option(help="The most seconds for each engine, with its compiling and all its runs.")]


def _hold(
    contest: "Contest",
    pretrained: str,
    random_weights: bool,
    engines: str,
    runs: int,
    precision: str,
    device: str,
    quick: bool,
    out: Path,
    timeout: float,
    as_json: bool,
) -> None:
    from hotloop.bench.contests.model_folder import ModelFolder
    from hotloop.bench.contests.running import ContestRun
    from hotloop.bench.options import from_flags

    options = from_flags("hotloop", precision, device, quick, out, 1, timeout)
    execute(ContestRun(contest, ModelFolder(pretrained, random_weights), engines, runs, options), as_json)


COMMANDS: tuple[Callable[..., None], ...] = ()
