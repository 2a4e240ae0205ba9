"""`hotloop generate`."""

from typing import Annotated

from typer import Argument, Option

from hotloop.cli.options import Device, Precision
from hotloop.cli.terminal import say, write_generated


def generate(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL|NAME", help="A file from `hotloop train-lm`, a model on the Hugging Face Hub, or a folder."
        ),
    ],
    prompt: Annotated[str, Argument(metavar="[PROMPT]", help="The text to continue, or - for standard input.")] = "",
    chat: Annotated[bool, Option("--chat", help="Put the prompt in the chat template, as a user's message.")] = False,
    system: Annotated[str | None, Option(metavar="TEXT", help="A system message before it. Implies --chat.")] = None,
    max_tokens: Annotated[
        int | None, Option(metavar="N", min=1, help="The most new tokens. [default: 200, or as many as fit]")
    ] = None,
    stop: Annotated[list[str] | None, Option(metavar="TEXT", help="End before this text. Repeatable.")] = None,
    temperature: Annotated[float, Option(metavar="T", help="Above 0, sample in place of taking the best.")] = 0.0,
    top_k: Annotated[int | None, Option(metavar="N", min=1, help="Sample from so many best tokens.")] = None,
    top_p: Annotated[float, Option(metavar="SHARE", help="Sample from the best tokens with this share.")] = 1.0,
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides the sample.")] = 0,
    beam: Annotated[int, Option(metavar="N", min=1, help="Hypotheses kept. Above 1, the text comes at the end.")] = 1,
    length_penalty: Annotated[float, Option(metavar="POWER", help="Higher favours a beam's longer texts.")] = 1.0,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Continue a prompt with a language model. The continuation alone is written, as it is made."""
    from hotloop.jobs import language

    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    search = {"max_tokens": max_tokens, "stop": stop, "beam": beam, "length_penalty": length_penalty, **sampling}
    placement = {"device": device, "precision": precision}
    is_empty = True
    for piece in language.generate(model, prompt, chat=chat, system=system, search=search, placement=placement):
        write_generated(piece)
        is_empty = is_empty and not piece
    write_generated("\n")
    if is_empty and not chat and system is None:
        say("The model ended the text at once. If it was trained to answer messages, give --chat.")
