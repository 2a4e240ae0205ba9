"""`hotloop export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from hotloop.cli.options import Interval, Model
from hotloop.cli.predict import require_regressor
from hotloop.cli.terminal import say
from hotloop.errors import InputError
from hotloop.messages import with_article

_WITH_NO_TEXT = ("trainer", "classifier", "regressor", "ensemble classifier", "ensemble regressor")


def export(
    model: Model,
    out: Annotated[Path | None, Option(metavar="FILE.onnx", help="The ONNX file to write.")] = None,
    folder: Annotated[
        Path | None, Option(metavar="DIR", help="Write a fine-tuned model here, as Transformers loads it.")
    ] = None,
    interval: Interval = None,
) -> None:
    """Write a model as ONNX, with a table's preparation inside or a tokenizer beside it, or as a folder."""
    from hotloop.loading import load
    from hotloop.optim import SGD
    from hotloop.storage.atomic import require_writable
    from hotloop.storage.model_file import kind_of

    if out is None and folder is None:
        raise InputError("Give --out FILE.onnx, or --folder DIR for a model that began as a pretrained one.")
    kind = kind_of(model)
    require_regressor(kind, interval)
    for path in _onnx_files(out, kind) if out else ():
        require_writable(path, model)
    if folder and folder.resolve() == model.resolve().parent:
        raise InputError(f"{folder} holds {model.name}. Give --folder a new or an empty folder.")
    # A trainer's loss and rule may be its owner's code, which a file does not hold and its outputs do not need.
    stand_ins: dict[str, Any] = {"loss": "squared_error", "optimizer": SGD()} if kind == "trainer" else {}
    opened = load(model, device="cpu", precision="fp32", **stand_ins)
    if folder:
        if not hasattr(opened, "save_pretrained"):
            held = with_article(type(opened).__name__)
            raise InputError(f"{model} holds {held}, which Transformers cannot load. Use --out.")
        opened.save_pretrained(folder)
        say(f"wrote {folder}")
    if out:
        options: dict[str, Any] = {} if interval is None else {"coverage": interval}
        say(f"wrote {opened.export(out, **options)}")


def _onnx_files(out: Path, kind: str | None) -> list[Path]:
    """All that an export may write."""
    from hotloop.text.pretrained.tokenizer import tokenizer_path
    from hotloop.text.translation.exporting import translator_paths

    if kind == "translator":
        return [out, *translator_paths(out).values()]
    return [out] if kind in _WITH_NO_TEXT else [out, tokenizer_path(out)]
