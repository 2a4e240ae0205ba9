"""From texts to vectors: the host tokenizes one run of texts while the device works on the one before."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hotloop.data.sequences import Flat
from hotloop.data.threads import ahead
from hotloop.engine.trainer import Trainer
from hotloop.text.embedding.pipeline import Pipeline
from hotloop.text.pretrained.tokenizer import Tokenizer, warn_of_cuts

# The characters in a run. A GPU waits for the first run, and a CPU computes the dead rows of each one's last batch.
_RUN = {"cuda": 1 << 17, "cpu": 1 << 19}
_CHARACTERS_A_TOKEN = 4
_CHARACTERS_A_TEXT = 8  # which stand for its marks and its vector


@dataclass(frozen=True)
class Encoder:
    """trainer: of either layer in `layers.py`."""

    trainer: Trainer
    tokenizer: Tokenizer
    pipeline: Pipeline

    def embed(self, texts: list[str], prompt: str) -> NDArray[np.float32]:
        vectors, done = np.empty((len(texts), self.pipeline.dimensions), np.float32), 0
        for tokens in self._tokenized([texts], prompt):
            count = len(tokens.lengths)
            self.trainer.predict({"tokens": tokens}, output="vectors", out=vectors[done : done + count])
            done += count
        return vectors

    def stream(self, pieces: Iterable[list[str]], prompt: str) -> Iterator[NDArray[np.float32]]:
        """The vectors in their texts' order, a few thousand at a time, however the pieces are cut."""
        for tokens in self._tokenized(pieces, prompt):
            yield self.trainer.predict({"tokens": tokens}, output="vectors")

    def tokenize(self, texts: Sequence[str], prompt: str) -> tuple[Flat, int]:
        """The ids of each text, and how many texts were cut."""
        return self.tokenizer.encode([prompt + text for text in texts] if prompt else texts, self.pipeline.max_length)

    def _tokenized(self, pieces: Iterable[list[str]], prompt: str) -> Iterator[Flat]:
        cut = count = 0
        for tokens, cut_here in ahead(lambda run: self.tokenize(run, prompt), self._runs(pieces, len(prompt))):
            cut, count = cut + cut_here, count + len(tokens.lengths)
            yield tokens
        warn_of_cuts(cut, count, self.pipeline.max_length)

    def _runs(self, pieces: Iterable[list[str]], added: int) -> Iterator[list[str]]:
        """Runs of about equal work. None is short unless all the texts are, since it would need its own program."""
        size = _RUN[self.trainer.device]
        waiting: list[str] = []
        for piece in pieces:
            waiting = waiting + piece
            lengths = np.fromiter(map(len, waiting), np.int64, len(waiting)) + added
            kept = np.minimum(lengths, _CHARACTERS_A_TOKEN * self.pipeline.max_length)
            work = np.cumsum(kept + (lengths - kept) // 16 + _CHARACTERS_A_TEXT)  # what is cut is tokenized too
            total = int(work[-1]) if waiting else 0
            runs = max(1, total // size)
            bounds = np.unique([0, *work.searchsorted(np.arange(1, runs) * total // runs)])
            yield from (waiting[first:stop] for first, stop in pairwise(bounds))
            waiting = waiting[bounds[-1] :]
        if waiting:
            yield waiting
