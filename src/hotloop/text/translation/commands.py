"""The work of the text commands: a translator trained on files, and run on them."""

import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hotloop.errors import InputError
from hotloop.loading import load
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.text.files import Pairs, arriving_sentences, read_pairs
from hotloop.text.translation.lines import Translation
from hotloop.text.translation.scores import bleu_metric, tokenizer_for
from hotloop.text.translation.translator import Translator

PairFiles = tuple[PathLike, PathLike | None]  # a file of pairs and None, or a file of sources and one of targets


def train(
    files: Mapping[str, PairFiles],
    out: PathLike,
    *,
    reading: Mapping[str, Any],
    settings: Mapping[str, Any],
    run: Mapping[str, Any],
    bleu_tokenizer: str | None,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """`files` has the "training" pairs, and may have "validation" and "test".

    `reading` is for `read_pairs`, `settings` for the Translator, and `run` for its `fit`.
    """
    began = time.perf_counter()
    inputs = [path for paths in files.values() for path in paths]
    require_writable(out, *inputs)
    if checkpoint := run["checkpoint"]:
        require_writable(checkpoint, *inputs)
        if os.path.realpath(checkpoint) == os.path.realpath(out):
            raise InputError("--out and --checkpoint must each name a file of its own.")
    translator = Translator(**settings, verbose=True)
    pairs = {purpose: _read(paths, reading) for purpose, paths in files.items()}
    training = pairs["training"]
    validation, test = pairs.get("validation"), pairs.get("test")
    held_out = (validation.sources, validation.targets) if validation else None
    bleu_tokenizer = _bleu_tokenizer(bleu_tokenizer, test) if test else None  # a wrong one is refused before training
    translator.fit(training.sources, training.targets, validation=held_out, **run).save(out)
    summary = translator.summary_
    say(f"trained for {summary['training_seconds']:.3g} s, and saved epoch {summary['kept_epoch']} as {out}")
    metrics = _score(translator, test, say, bleu_tokenizer=bleu_tokenizer) if test else {}
    scores = {"test": metrics, "bleu_tokenizer": bleu_tokenizer}
    placement = {"device": translator.device, "precision": translator.precision}
    return {**summary, **placement, **scores, "whole_seconds": time.perf_counter() - began}


def translate(
    model: PathLike, path: PathLike | None, *, encoding: str, search: Mapping[str, Any], device: str, precision: str
) -> Iterator[list[str]]:
    """The translations in parts, each as soon as its lines have come."""
    fitted = _open(model, device, precision).fitted_
    translation = Translation(fitted, **search)
    translation([])  # a wrong option is refused before a pipe's first line is waited for
    parts = arriving_sentences(path, encoding)
    return map(translation, parts if "\t" in fitted.spacing.kept else _warning_of_columns(parts))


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
    return _score(_open(model, device, precision), pairs, say, beam=beam, bleu_tokenizer=bleu_tokenizer)


def _bleu_tokenizer(given: str | None, pairs: Pairs) -> str:
    if given is None:
        return tokenizer_for(pairs.targets)
    bleu_metric(given)
    return given


def _score(translator: Translator, pairs: Pairs, say: Callable[[str], None], **options: Any) -> dict[str, float]:
    metrics = translator.evaluate(pairs.sources, pairs.targets, **options)
    say(f"BLEU uses sacreBLEU's tokenizer {options['bleu_tokenizer']}")
    return metrics


def _read(paths: PairFiles, reading: Mapping[str, Any]) -> Pairs:
    pairs = read_pairs(*paths, **reading)
    if not any(source.strip() and target.strip() for source, target in zip(pairs.sources, pairs.targets, strict=True)):
        raise InputError(f"{paths[0]} holds no sentence pairs.")
    return pairs


def _open(path: PathLike, device: str, precision: str) -> Translator:
    model = load(path, device=device, precision=precision)
    if not isinstance(model, Translator):
        raise InputError(f"{path} holds a {type(model).__name__}, and not a translator from `hotloop train-text`.")
    return model
