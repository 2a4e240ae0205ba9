"""A default `hl.Translator` on a real corpus: its scores, and the time from the start of a process to them."""

import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import hotloop as hl
from hotloop.bench.measuring.recording import Recording
from hotloop.bench.measuring.schedule import run_alone
from hotloop.bench.options import Options
from hotloop.errors import require_integer
from hotloop.text.files import read_pairs

_QUICK_SETTINGS = {"width": 32, "heads": 2, "layers": 1, "feed_forward": 64, "epochs": 1}


@dataclass(eq=False)
class TranslationTask:
    """files: of the "train", "validation" and "test" pairs. settings: the translator's keywords."""

    files: Mapping[str, Path]
    settings: Mapping[str, Any]
    timed: ClassVar[bool] = False

    def memory(self) -> int:
        return 8 * 2**30

    def prepare(self, began: float, heartbeat: Callable[[], None]) -> dict[str, Any]:
        train, validation, test = (read_pairs(self.files[split]) for split in ("train", "validation", "test"))
        translator = hl.Translator(**self.settings)
        held_out = validation.sources, validation.targets
        translator.fit(train.sources, train.targets, validation=held_out, on_epoch=lambda _: heartbeat())
        scores = translator.evaluate(test.sources, test.targets)
        whole_seconds = time.time() - began
        translating = time.perf_counter()
        translator.translate(test.sources)
        translate_seconds = time.perf_counter() - translating
        summary = translator.summary_
        return {
            "bleu": scores["bleu"],
            "chrf": scores["chrf"],
            "steps_s": summary["step_seconds"],
            "training_s": summary["training_seconds"],
            "whole_s": whole_seconds,
            "translate_s": translate_seconds,
            "settings": summary["settings"],
            "kept_epoch": summary["kept_epoch"],
        }

    def time(self, heartbeat: Callable[[], None]) -> None:
        pass


class Translation(Recording):
    """Each precision and seed trains alone, in a new process with empty caches."""

    def __init__(self, files: Mapping[str, Path], seeds: int, options: Options) -> None:
        require_integer("--runs", seeds)
        corpus = {split: _describe(path) for split, path in files.items()}  # a bad file is refused before any work
        super().__init__([], options)
        self._files, self._seeds = files, seeds
        self.result |= {"corpus": corpus, "translation": []}

    @property
    def succeeded(self) -> bool:
        return not self.interrupted and all(row["status"] == "ok" for row in self.result["translation"])

    def execute(self) -> Self:
        with self._scratch() as scratch:
            for precision in self._options.precisions:
                for seed in range(self._seeds):
                    self._train(precision, seed, scratch / f"{precision}-{seed}")
        return self

    def _train(self, precision: str, seed: int, folder: Path) -> None:
        options = self._options
        settings = {"random_state": seed, "device": options.device, "precision": precision}
        task = TranslationTask(self._files, settings | _QUICK_SETTINGS if options.quick else settings)
        measured = run_alone(task, options.device, options.timeout, folder)
        self.result["translation"].append({"precision": precision, "seed": seed} | measured)
        self._save()
        outcome = measured["reason"] or f"BLEU {measured['bleu']:.1f} in {measured['whole_s']:.1f} s"
        self._say(f"{precision}, seed {seed}: {outcome}", measured["detail"])


def _describe(path: Path) -> dict[str, Any]:
    """The checksum is of the sentences, so it is the same for a file that is compressed."""
    pairs = read_pairs(path)
    text = "\n".join([*pairs.sources, *pairs.targets])
    return {"source": path.name, "pairs": len(pairs.sources), "sha256": hashlib.sha256(text.encode()).hexdigest()}
