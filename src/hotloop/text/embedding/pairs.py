"""Pairs of a query and its document: as a trainer's inputs, and as a test of retrieval."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.errors import InputError
from hotloop.text.embedding.encoder import Encoder
from hotloop.text.embedding.layers import as_keys
from hotloop.text.subwords import as_lines

_SCORES_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Pairs:
    """skipped: how many others had an empty side."""

    queries: list[str]
    documents: list[str]
    skipped: int

    @classmethod
    def of(cls, queries: Any, documents: Any, purpose: str) -> "Pairs":
        """A caller's, checked."""
        queries, documents = (
            as_lines(queries, f"The {purpose} queries"),
            as_lines(documents, f"The {purpose} documents"),
        )
        if len(queries) != len(documents):
            counts = f"{len(queries):,} {purpose} queries and {len(documents):,} documents"
            raise InputError(f"Each query needs its document, and there are {counts}.")
        kept = [pair for pair in zip(queries, documents, strict=True) if pair[0].strip() and pair[1].strip()]
        pairs = cls([query for query, _ in kept], [document for _, document in kept], len(queries) - len(kept))
        if len(set(pairs.queries)) < 2 or len(set(pairs.documents)) < 2:
            rule = "at least two different queries and two different documents, since the others are the wrong answers"
            raise InputError(f"The {purpose} pairs need {rule}.")
        if pairs.skipped:
            warnings.warn(f"Skipped {pairs.skipped:,} of the {purpose} pairs for an empty side.", stacklevel=3)
        return pairs

    def shuffled(self) -> "Pairs":
        """Always in the same way. In a sorted file, a batch of neighbours would have few negatives or none."""
        order = np.random.default_rng(0).permutation(len(self.queries))
        return Pairs([self.queries[at] for at in order], [self.documents[at] for at in order], self.skipped)

    def inputs(self, encoder: Encoder, prompts: tuple[str, str]) -> tuple[dict[str, Any], int]:
        """X for `Contrast`, and how many texts were cut. `prompts` are the queries' and the documents'."""
        queries, cut_queries = encoder.tokenize(self.queries, prompts[0])
        documents, cut_documents = encoder.tokenize(self.documents, prompts[1])
        query_keys, document_keys = np.split(as_keys(_numbered([*self.queries, *self.documents])[1]), 2)
        keys = {"query_keys": query_keys, "document_keys": document_keys}
        return {"tokens": queries, "documents": documents, **keys}, cut_queries + cut_documents

    def retrieval(self, encoder: Encoder, prompts: tuple[str, str]) -> dict[str, float]:
        """Each different query ranks all the different documents by cosine. Its best right answer counts."""
        (queries, asking), (documents, answers) = _numbered(self.queries), _numbered(self.documents)
        asked, offered = encoder.embed(queries, prompts[0]), encoder.embed(documents, prompts[1])
        offered /= np.linalg.norm(offered, axis=1, keepdims=True).clip(1e-12)  # a query's length changes no rank
        ranks = np.empty(len(queries))
        step = math.ceil(_SCORES_AT_ONCE / len(documents))
        for first in range(0, len(queries), step):
            scores = asked[first : first + step] @ offered.T
            here = (first <= asking) & (asking < first + step)
            is_right = np.zeros(scores.shape, bool)
            is_right[asking[here] - first, answers[here]] = True
            best = scores.max(1, keepdims=True, where=is_right, initial=-np.inf)
            ranks[first : first + step] = 1 + (~(scores < best) & ~is_right).sum(1)  # a tie counts against it
        shares = {f"accuracy_at_{places}": float(np.mean(ranks <= places)) for places in (1, 10)}
        return shares | {"mrr": float(np.mean(1 / ranks))}


def _numbered(texts: list[str]) -> tuple[list[str], Any]:
    """The different texts, and for each text its place among those."""
    places: dict[str, int] = {}
    numbers = np.array([places.setdefault(text, len(places)) for text in texts])
    return list(places), numbers
