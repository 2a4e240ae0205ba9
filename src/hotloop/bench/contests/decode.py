"""`decode`: one prompt's greedy continuation, from token ids on the host to token ids on the host."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import hotloop as hl
from hotloop.bench.contests.contest import Contest, Entrant, Setting, Way
from hotloop.errors import InputError
from hotloop.text.language.fitted import decoder_of
from hotloop.text.pretrained.model import Pretrained


def _hotloop(contest: "Decode", setting: Setting) -> Iterator[Way]:
    """On the model's trainer, which takes ids as the peers do, and goes on past an end token."""
    model = hl.LanguageModel(pretrained=setting.folder, device=setting.device, precision=setting.precision)
    generate = model.fitted_.trainer.generate
    yield Way("", lambda: generate([contest.prompt], max_length=contest.new_tokens)[0].tolist())


def _transformers(contest: "Decode", setting: Setting, compiled: bool) -> Iterator[Way]:
    from hotloop.bench.contests.decode_torch import generating

    yield generating(contest, setting, compiled)


def _torch(contest: "Decode", setting: Setting, autotuned: bool) -> Iterator[Way]:
    from hotloop.bench.contests.decode_torch import DeviceLoop

    yield Way("", DeviceLoop(contest, setting, autotuned).run)


@dataclass(frozen=True)
class Decode(Contest):
    prompt: list[int]
    new_tokens: int

    name: ClassVar[str] = "decode"
    unit: ClassVar[str] = "tokens"
    entrants: ClassVar[Mapping[str, Entrant]] = {
        "hotloop": Entrant(_hotloop, "`Trainer.generate` on the weights of an `hl.LanguageModel`"),
        "transformers-eager": Entrant(
            partial(_transformers, compiled=False), "`generate`, with TF32 beside fp32", ("torch", "transformers")
        ),
        "transformers-compiled": Entrant(
            partial(_transformers, compiled=True),
            "`generate` with a static cache, whose step is compiled, and on a GPU replayed as a CUDA graph",
            ("torch", "transformers"),
        ),
        "torch-tuned": Entrant(
            partial(_torch, autotuned=False),
            "Transformers' model with merged projections, in a compiled loop that never waits for the host, and on a"
            " GPU in CUDA graphs",
            ("torch", "transformers"),
        ),
        "torch-max": Entrant(
            partial(_torch, autotuned=True),
            "As `torch-tuned`, with Inductor's own kernels for attention and products, tuned by coordinate descent",
            ("torch", "transformers"),
        ),
    }

    @classmethod
    def for_model(cls, model: Pretrained, prompt_tokens: int, new_tokens: int) -> "Decode":
        vocabulary, positions = decoder_of(model).vocab_size, model.architecture.positions
        if prompt_tokens + new_tokens > positions:
            raise InputError(f"{prompt_tokens:,} tokens and {new_tokens:,} new ones exceed the model's {positions:,}.")
        return cls(np.random.default_rng(0).integers(0, vocabulary, prompt_tokens).tolist(), new_tokens)

    @property
    def amount(self) -> int:
        return self.new_tokens

    def describe(self) -> dict[str, Any]:
        return {
            "work": f"Decoding {self.new_tokens:,} tokens greedily after a synthetic prompt of {len(self.prompt):,}"
        }

    def reference(self, setting: Setting) -> Path:
        """Engines part ways at the first near tie, so there is no one right output. Each is judged by the model."""
        _in_fp32(setting.folder)
        return setting.folder

    def errors(self, evidence: list[int], reference: Path) -> dict[str, float]:
        """How far the worst token's logit is below the best one's, given the engine's own tokens before it.

        It is in standard deviations of that position's logits, so a token that is drawn at random has about 4.
        """
        import torch

        if len(evidence) != self.new_tokens:
            return {"worst token": np.inf}
        with torch.no_grad():
            logits = (
                _in_fp32(reference)(torch.tensor([self.prompt + evidence[:-1]])).logits[0, -len(evidence) :].numpy()
            )
        shortfall = logits.max(1) - logits[np.arange(len(evidence)), evidence]
        return {"worst token": float((shortfall / logits.std(1)).max())}

    def bounds(self, setting: Setting) -> dict[str, float]:
        on_gpu = 0.3 if setting.precision == "bf16" else 0.1
        return {"worst token": on_gpu if setting.device == "cuda" else 1e-3}


def _in_fp32(folder: Path) -> Any:
    """On the CPU."""
    import torch
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
