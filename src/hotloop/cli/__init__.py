"""The command line. Each command imports its work when it runs, so that `--help` is quick."""

import os
import sys
import warnings

import typer

from hotloop.cli import bench, bench_text, demo, evaluate, export, info, predict, train
from hotloop.cli.terminal import printable, say
from hotloop.cli.text import embed, generate, train_classifier, train_lm, train_text, translate
from hotloop.distributed import SINGLE_PROCESS, world
from hotloop.errors import HotloopError
from hotloop.messages import drop_unshown

app = typer.Typer(
    help="Trains and runs networks for tables and for text: classifiers, embeddings, language models and translators. "
    "It uses an NVIDIA GPU if there is one, and the CPU if not.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_FOR_TABLES = train.train, predict.predict, evaluate.evaluate
_FOR_TEXT = train_text.train_text, translate.translate, translate.score, train_classifier.train_classifier, embed.embed
_FOR_LANGUAGE = train_lm.train_lm, generate.generate
for command in (*_FOR_TABLES, *_FOR_TEXT, *_FOR_LANGUAGE, export.export, info.info, demo.demo):
    app.command()(command)
for command in bench_text.COMMANDS:
    bench.app.command()(command)
app.add_typer(bench.app, name="bench")


def main() -> None:
    """A user's mistake ends in one message and exit status 2. Under MPI, only rank 0 prints anything else."""
    group = SINGLE_PROCESS
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *place: say(f"warning: {message}")
        try:
            group = world()
            if group.rank:
                sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
            app(prog_name="hotloop")
        except HotloopError as error:
            group.fail(printable(f"error: {error}"), 2)
        except MemoryError:
            group.fail("error: The machine, or this process's share of it, has run out of memory.", 2)
        finally:
            drop_unshown()
