"""The work of the commands of a language model: training it on files, scoring it on one, and continuing a prompt."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from hotloop.errors import InputError
from hotloop.jobs.example_files import Layout, read_examples
from hotloop.loading import load_as, names_a_file
from hotloop.storage.atomic import PathLike, require_own_files
from hotloop.storage.model_file import interpreting
from hotloop.text.files import read_text
from hotloop.text.language.language_model import LanguageModel

Say = Callable[[str], None]


def train(
    files: Mapping[str, Sequence[PathLike]],
    out: PathLike,
    *,
    warm_start: PathLike | None,
    layout: Layout,
    reading: Mapping[str, Any],
    settings: Mapping[str, Any],
    placement: Mapping[str, Any],
    run: Mapping[str, Any],
    say: Say,
) -> dict[str, Any]:
    """`files` has those for "training", "validation" and "test". The last two may be none.

    `settings` and `placement` are for the LanguageModel, and `run` for its `fit`.
    """
    began = time.perf_counter()
    inputs = [warm_start, *(path for paths in files.values() for path in paths)]
    require_own_files({"--out": out, "--checkpoint": run["checkpoint"]}, *inputs)
    pretrained = settings["pretrained"]
    if pretrained is not None and (warm_start or names_a_file(pretrained)):
        raise InputError("Give a name or a folder as --pretrained, or else a model file as --warm-start.")
    if warm_start is None:
        model = LanguageModel(**settings, **placement, verbose=True)
    else:
        model = _open_file(warm_start, placement)
        model.set_params(**{**settings, "pretrained": model.pretrained}, warm_start=True, verbose=True)
    examples = {
        purpose: [example for path in paths for example in read_examples(path, layout, reading, say)]
        for purpose, paths in files.items()
    }
    model.fit(examples["training"], validation=examples["validation"] or None, **run)
    model.summary_["layout"] = asdict(layout)
    model.set_params(warm_start=False).save(out)
    summary = model.summary_
    say(f"trained for {summary['training_seconds']:,.1f} s, and saved epoch {summary['kept_epoch']} as {out}")
    metrics = model.evaluate(examples["test"]) if examples["test"] else {}
    place = {"device": model.device, "precision": model.precision}
    return {**summary, **place, "test": metrics, "whole_seconds": time.perf_counter() - began}


def evaluate(
    path: PathLike, data: PathLike, layout: Layout, reading: Mapping[str, Any], placement: Mapping[str, Any], say: Say
) -> dict[str, float]:
    """With nothing said in `layout`, the file is read as those of training were."""
    model = _open_file(path, placement)
    if layout == Layout():
        with interpreting(os.fspath(path)):
            layout = Layout(**model.summary_.get("layout", {})).for_another(data)
    return model.evaluate(read_examples(data, layout, reading, say))


def generate(
    name: str, prompt: str, *, chat: bool, system: str | None, search: Mapping[str, Any], placement: Mapping[str, Any]
) -> Iterator[str]:
    """The continuation in pieces. `name` is a model file's, a folder's, or one on the Hub."""
    model = _open_file(name, placement) if names_a_file(name) else LanguageModel(pretrained=name, **placement)
    prompt = read_text(None) if prompt == "-" else prompt
    messages = [{"role": "system", "content": system}] if system is not None else []
    given = [*messages, {"role": "user", "content": prompt}] if chat or messages else prompt
    if search["beam"] > 1:  # its best hypothesis is known only at the end
        return iter(model.generate([given], **search))
    return model.stream(given, **{key: x for key, x in search.items() if key not in ("beam", "length_penalty")})


def _open_file(path: PathLike, placement: Mapping[str, Any]) -> LanguageModel:
    return load_as(LanguageModel, "a language model from `hotloop train-lm`", path, **placement)
