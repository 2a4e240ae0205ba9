"""The commands of `hotloop bench` that time a whole job with a pretrained model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hotloop.cli.bench import RESULTS, TIMEOUT, Jobs, Out, Precision, Quick, Runs, TimeLimit, execute
from hotloop.cli.options import Json, MeasuredDevice

if TYPE_CHECKING:
    from hotloop.bench.contests.contest import Contest

Pretrained = Annotated[str, Option(metavar="NAME", help="A name on the Hugging Face Hub, or a folder.")]
RandomWeights = Annotated[bool, Option("--random-weights", help="Take only the model's config and tokenizer.")]


def embed(
    data: Annotated[Path, Option(metavar="FILE", help="Texts, one a line. With --text, a table.")],
    text: Annotated[str | None, Option(metavar="COL", help="The table's column of texts.")] = None,
    pretrained: Pretrained = "sentence-transformers/all-MiniLM-L6-v2",
    random_weights: RandomWeights = False,
    engines: Annotated[str, Option(metavar="NAME,...", help="Of hotloop and sentence-transformers.")] = "all",
    runs: Runs = 5,
    precision: Precision = "auto",
    device: MeasuredDevice = "auto",
    quick: Quick = False,
    out: Out = RESULTS,
    jobs: Jobs = None,
    timeout: TimeLimit = TIMEOUT,
    as_json: Json = False,
) -> None:
    """Embed texts, from strings to an array on the host."""
    from hotloop.bench.contests.embed import Embed

    contest = Embed.of_file(data, text, quick)
    _hold(contest, pretrained, random_weights, engines, runs, precision, device, quick, out, jobs, timeout, as_json)


def decode(
    pretrained: Pretrained = "HuggingFaceTB/SmolLM2-135M-Instruct",
    random_weights: Annotated[
        bool, Option("--random-weights/--real-weights", help="Take only the model's config and tokenizer.")
    ] = True,
    prompt_tokens: Annotated[int, Option(metavar="N", min=1, help="The length of the prompt.")] = 32,
    new_tokens: Annotated[int, Option(metavar="N", min=1, help="The tokens to generate.")] = 128,
    engines: Annotated[
        str,
        Option(
            metavar="NAME,...", help="Of hotloop, transformers-eager, transformers-compiled, torch-tuned and torch-max."
        ),
    ] = "all",
    runs: Runs = 5,
    precision: Precision = "auto",
    device: MeasuredDevice = "auto",
    quick: Quick = False,
    out: Out = RESULTS,
    jobs: Jobs = None,
    timeout: TimeLimit = TIMEOUT,
    as_json: Json = False,
) -> None:
    """Continue one prompt with a language model."""
    from hotloop.bench.contests.decode import Decode
    from hotloop.bench.contests.model_folder import ModelFolder

    contest = Decode.for_model(ModelFolder(pretrained, random_weights).check(), prompt_tokens, new_tokens)
    _hold(contest, pretrained, random_weights, engines, runs, precision, device, quick, out, jobs, timeout, as_json)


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
    jobs: int | None,
    timeout: float,
    as_json: bool,
) -> None:
    from hotloop.bench.contests.model_folder import ModelFolder
    from hotloop.bench.contests.running import ContestRun
    from hotloop.bench.options import from_flags

    options = from_flags("hotloop", precision, device, quick, out, jobs, timeout)
    execute(ContestRun(contest, ModelFolder(pretrained, random_weights), engines, runs, options), as_json)


def fine_tune(
    data: Annotated[Path, Option(metavar="FILE", help="A table of texts and their labels.")],
    text: Annotated[str, Option(metavar="NAME|first|last", help="The column of texts.")] = "first",
    target: Annotated[str, Option(metavar="NAME|first|last", help="The column of labels.")] = "last",
    pretrained: Pretrained = "sentence-transformers/all-MiniLM-L6-v2",
    random_weights: RandomWeights = False,
    batch_size: Annotated[int, Option(metavar="N", help="Texts in each step.")] = 64,
    engines: Annotated[
        str, Option(metavar="NAME,...", help="Of hotloop, transformers, torch-dynamic and torch-static.")
    ] = "all",
    runs: Runs = 5,
    precision: Precision = "auto",
    device: MeasuredDevice = "auto",
    quick: Quick = False,
    out: Out = RESULTS,
    jobs: Jobs = None,
    timeout: TimeLimit = TIMEOUT,
    as_json: Json = False,
) -> None:
    """Time an epoch of a text classifier's training, beside Transformers eager, and compiled and graphed."""
    from hotloop.bench.contests.fine_tune import FineTune
    from hotloop.bench.contests.model_folder import ModelFolder
    from hotloop.text.classification.fitted import Columns

    contest = FineTune.of_file(data, Columns(text, target), batch_size, ModelFolder(pretrained, random_weights), quick)
    _hold(contest, pretrained, random_weights, engines, runs, precision, device, quick, out, jobs, timeout, as_json)


COMMANDS: tuple[Callable[..., None], ...] = (embed, fine_tune, decode)
