"""The work of the text commands: a translator trained on files, and run on them."""

import json
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hotloop.errors import InputError
from hotloop.loading import load_as
from hotloop.storage.atomic import PathLike, require_own_files
from hotloop.text.files import Pairs, arriving_sentences, read_pairs
from hotloop.text.translation.lines import Hypothesis, Translation, beam_for
from hotloop.text.translation.scores import bleu_metric, tokenizer_for
from hotloop.text.translation.translator import Translator

PairFiles = tuple[PathLike, PathLike | None]  # a file of pairs and None, or a file of sources and one of targets


def train(
    files: Mapping[str, PairFiles],
    out: PathLike,
    *,
    warm_start: PathLike | None,
    reading: Mapping[str, Any],
    settings: Mapping[str, Any],
    placement: Mapping[str, Any],
    run: Mapping[str, Any],
    bleu_tokenizer: str | None,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """`files` has the "training" pairs, and may have "validation" and "test".

    `reading` is for `read_pairs`, `settings` and `placement` for the Translator, and `run` for its `fit`.
    """
    began = time.perf_counter()
    inputs = [warm_start, *(path for paths in files.values() for path in paths)]
    require_own_files({"--out": out, "--checkpoint": run["checkpoint"]}, *inputs)
    if warm_start is None:
        translator = Translator(**settings, **placement, verbose=True)
    else:
        translator = _open(warm_start, **placement).set_params(**settings, warm_start=True, verbose=True)
    pairs = {purpose: _read(paths, reading) for purpose, paths in files.items()}
    training = pairs["training"]
    validation, test = pairs.get("validation"), pairs.get("test")
    held_out = (validation.sources, validation.targets) if validation else None
    bleu_tokenizer = _bleu_tokenizer(bleu_tokenizer, test) if test else None  # a wrong one is refused before training
    translator.fit(training.sources, training.targets, validation=held_out, **run)
    translator.set_params(warm_start=False).save(out)
    summary = translator.summary_
    say(f"trained for {summary['training_seconds']:,.1f} s, and saved epoch {summary['kept_epoch']} as {out}")
    metrics = _metrics(translator, test, say, bleu_tokenizer=bleu_tokenizer) if test else {}
    scores = {"test": metrics, "bleu_tokenizer": bleu_tokenizer}
    place = {"device": translator.device, "precision": translator.precision}
    return {**summary, **place, **scores, "whole_seconds": time.perf_counter() - began}


def translate(
    model: PathLike,
    path: PathLike | None,
    *,
    encoding: str,
    search: Mapping[str, Any],
    n_best: int | None,
    device: str,
    precision: str,
) -> Iterator[list[str]]:
    """The lines to write, in parts, each as soon as its sources have come."""
    if n_best is not None and search["temperature"]:
        raise InputError("--n-best comes from a search, so it takes no --temperature.")
    fitted = _open(model, device=device, precision=precision).fitted_
    beam = search["beam"] if n_best is None else beam_for(n_best, search["beam"])
    translation = Translation(fitted, **{**search, "beam": beam})
    translation([])  # a wrong option is refused before a pipe's first line is waited for
    parts = arriving_sentences(path, encoding)
    parts = parts if "\t" in fitted.spacing.kept else _warning_of_columns(parts)
    if n_best is None:
        return map(translation, parts)
    return (list(map(_as_json, translation.n_best(lines, n_best))) for lines in parts)


def _as_json(hypotheses: list[Hypothesis]) -> str:
    return json.dumps([{"text": text, "score": round(score, 6)} for text, score in hypotheses], ensure_ascii=False)


def score(
    model: PathLike, paths: PairFiles, *, reading: Mapping[str, Any], length_penalty: float, **placement: str
) -> list[str]:
    """A line for each line of the file, which is empty where that has no score."""
    pairs = _read(paths, reading)
    scores = _open(model, **placement).score(pairs.sources, pairs.targets, length_penalty=length_penalty)
    return ["" if math.isnan(score) else f"{score:.6f}" for score in scores]


def _warning_of_columns(parts: Iterator[list[str]]) -> Iterator[list[str]]:
    """A file of pairs, or one with an index, would be translated whole."""
    for lines in parts:
        has_columns = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
        if has_columns:
            warnings.warn("Tabs are taken for spaces. If they part columns, give only the sources.", stacklevel=2)
        yield lines
        if has_columns:
            yield from parts


def evaluate(
    model: PathLike,
    paths: PairFiles,
    *,
    reading: Mapping[str, Any],
    beam: int,
    bleu_tokenizer: str | None,
    device: str,
    precision: str,
    say: Callable[[str], None],
) -> dict[str, float]:
    pairs = _read(paths, reading)
    bleu_tokenizer = _bleu_tokenizer(bleu_tokenizer, pairs)
    return _metrics(
        _open(model, device=device, precision=precision), pairs, say, beam=beam, bleu_tokenizer=bleu_tokenizer
    )


def _bleu_tokenizer(given: str | None, pairs: Pairs) -> str:
    if given is None:
        return tokenizer_for(pairs.targets)
    bleu_metric(given)
    return given


def _metrics(translator: Translator, pairs: Pairs, say: Callable[[str], None], **options: Any) -> dict[str, float]:
    metrics = translator.evaluate(pairs.sources, pairs.targets, **options)
    say(f"BLEU uses sacreBLEU's tokenizer {options['bleu_tokenizer']}")
    return metrics


def _read(paths: PairFiles, reading: Mapping[str, Any]) -> Pairs:
    pairs = read_pairs(*paths, **reading)
    if not any(source.strip() and target.strip() for source, target in zip(pairs.sources, pairs.targets, strict=True)):
        raise InputError(f"{paths[0]} holds no sentence pairs.")
    return pairs


def _open(path: PathLike, **placement: Any) -> Translator:
    return load_as(Translator, "a translator from `hotloop train-text`", path, **placement)
