"""`embed`: from a list of strings to an array on the host, tokenizing included."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import hotloop as hl
from hotloop.bench.contests.contest import Contest, Entrant, Setting, Way
from hotloop.errors import InputError
from hotloop.jobs.embedding import text_pieces
from hotloop.messages import show

_BATCH_SIZES = {"cuda": (128, 256, 512, 1024, 2048), "cpu": (32, 128)}
_QUICK_TEXTS = 64


def _hotloop(contest: "Embed", setting: Setting) -> Iterator[Way]:
    embedder = hl.Embedder(pretrained=setting.folder, device=setting.device, precision=setting.precision)
    yield Way("", partial(embedder.embed, contest.texts))


def _sentence_transformers(contest: "Embed", setting: Setting) -> Iterator[Way]:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.backends.cuda.matmul.allow_tf32 = True
    model = SentenceTransformer(str(setting.folder), device=setting.torch_device())
    model = model.half() if setting.precision == "bf16" else model
    encode: Any = partial(model.encode, contest.texts, show_progress_bar=False)

    def in_one_copy(size: int) -> NDArray[Any]:
        return encode(batch_size=size, convert_to_tensor=True).cpu().numpy()

    for size in _BATCH_SIZES[setting.device][: 1 if setting.quick else None]:
        yield Way(f"batch {size}", partial(encode, batch_size=size))
        if setting.device == "cuda":
            yield Way(f"batch {size}, one copy to the host", partial(in_one_copy, size))


@dataclass(frozen=True)
class Embed(Contest):
    texts: list[str]
    source: str

    name: ClassVar[str] = "embed"
    unit: ClassVar[str] = "texts"
    entrants: ClassVar[Mapping[str, Entrant]] = {
        "hotloop": Entrant(_hotloop, "`hl.Embedder.embed`, with its defaults"),
        "sentence-transformers": Entrant(
            _sentence_transformers,
            "`encode` at its fastest batch size, in fp16 beside bf16, and with TF32 beside fp32",
            ("torch", "sentence_transformers"),
        ),
    }

    @classmethod
    def of_file(cls, path: Path, column: str | None, quick: bool) -> "Embed":
        texts = list(chain.from_iterable(text_pieces(path, column, {}, show)))[: _QUICK_TEXTS if quick else None]
        if len(set(texts)) < 2:
            raise InputError(f"{path} must have at least two different texts.")
        return cls(texts, path.name)

    @property
    def amount(self) -> int:
        return len(self.texts)

    def describe(self) -> dict[str, Any]:
        checksum = hashlib.sha256("\n".join(self.texts).encode()).hexdigest()
        return {"work": f"Embedding {self.amount:,} texts of {self.source}", "sha256": checksum}

    def reference(self, setting: Setting) -> NDArray[Any]:
        """In IEEE fp32."""
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(str(setting.folder), device=setting.torch_device()).float()
        return model.encode(self.texts, batch_size=128, show_progress_bar=False)

    def errors(self, evidence: NDArray[Any], reference: NDArray[Any]) -> dict[str, float]:
        """The distance is over that of a typical vector from their mean, so another text's vector has about 1.4."""
        if evidence.shape != reference.shape:
            return {"worst vector": np.inf}
        variation = np.sqrt(reference.var(0).sum())
        return {"worst vector": float(np.linalg.norm(evidence - reference, axis=1).max() / variation)}

    def bounds(self, setting: Setting) -> dict[str, float]:
        on_gpu = 0.1 if setting.precision == "bf16" else 0.03
        return {"worst vector": on_gpu if setting.device == "cuda" else 1e-3}
