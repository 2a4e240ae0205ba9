"""Columns of free text. A *term* is a word, or a pair of words that follow each other.

The network gets the sum of the embeddings of a text's rarest terms among the frequent ones, and a linear score of all
its terms. With a pretrained model it also gets that model's vector, and a linear score of that.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.ops.random import mix_bits
from hotloop.tables.columns.column import Column, Graph, Hints, Lookup, Reading, Series
from hotloop.tables.columns.marked import read_categories
from hotloop.tables.spelling.words import Words, words_of
from hotloop.tables.table import distinct_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LEAST_TEXTS = 2  # that have a term
_MOST_WORDS = 1 << 16
_MOST_PAIRS = 1 << 18
_LEAST_TEXTS_TO_EMBED = 16
_MOST_EMBEDDED = 2_047
_EMBEDDING_WIDTH = 16
_MOST_IDS = 16  # of one text
_HASHES = 1 << 23  # they start here too, so they lie beyond any table and are exact in fp32
_VECTOR_LENGTH = 32**0.5  # that of 32 standardized numbers, so that a vector does not drown the other columns


@dataclass(frozen=True, eq=False)
class TextColumn(Column):
    """
    words: those that training saw in several texts.
    pairs: the same for pairs, in rising order. Each is its first word's place times `len(words)`, plus its second's.
    rarities: the inverse document frequency of each term: of the words, and then of the pairs.
    embedded: the terms with the ids 1, 2 and so on, most frequent first.
    id_count: how many such ids a text gives. Those that it has no terms for are 0. A last id is a hash of all its
        terms, which has no embedding. It keeps different texts from passing for copies of each other.
    dimensions: of a pretrained model's vector, if there is one.
    had_gaps: whether some texts of training were missing.
    """

    words: tuple[str, ...] = ()
    pairs: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    rarities: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    embedded: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    id_count: int = 1
    dimensions: int = 0
    had_gaps: bool = False

    kind = "text"
    onnx_type = object

    @classmethod
    def learn(cls, series: Series, whole: Series, hints: Hints) -> Column:
        texts, found, _ = _chosen_texts(series)
        in_texts = _text_counts(found.texts, found.codes, len(found.distinct))
        alphabetical = pc.sort_indices(found.distinct).to_numpy()
        kept = alphabetical[_most_frequent(in_texts[alphabetical], _MOST_WORDS, _LEAST_TEXTS)]
        draft = cls(series.name, words=tuple(found.distinct.take(kept).to_pylist()))
        owners, keys = draft._pairs(found.texts, draft._places(found))
        encoded = pa.array(keys).dictionary_encode()
        distinct = encoded.dictionary.to_numpy()
        of_pairs, rising = _text_counts(owners, encoded.indices.to_numpy(), len(distinct)), np.argsort(distinct)
        pairs = rising[np.sort(_most_frequent(of_pairs[rising], _MOST_PAIRS, _LEAST_TEXTS))]

        counts = np.r_[in_texts[kept], of_pairs[pairs]]
        if len(counts) == 0 and hints.embedder is None:
            series.warn(f"no word of column {series.name!r} is in two different texts, so nothing is learned from it.")
        embedded = _most_frequent(counts, _MOST_EMBEDDED, _LEAST_TEXTS_TO_EMBED)
        usual = np.quantile(np.bincount(found.texts, minlength=len(texts)), 0.9)
        notes = [f"{len(kept):,} words and {len(pairs):,} pairs of words"]
        return replace(
            draft,
            note=", ".join(notes + ([f"and the vectors of {hints.embedder.name}"] if hints.embedder else [])),
            pairs=distinct[pairs],
            rarities=(1 + np.log((1 + len(texts)) / (1 + counts))).astype(np.float32),
            embedded=embedded,
            id_count=min(2 ** int(usual).bit_length(), _MOST_IDS),
            dimensions=hints.embedder.dimensions if hints.embedder else 0,
            had_gaps=_has_gaps(texts),
        )

    @property
    def lookups(self) -> tuple[Lookup, ...]:
        return (Lookup(2 ** len(self.embedded).bit_length(), _EMBEDDING_WIDTH, self.id_count + 1),)

    @property
    def vector_width(self) -> int:
        return self.dimensions

    def read(self, series: Series) -> Reading:
        texts, found, of_rows = _chosen_texts(series)
        terms = self._terms(found, len(texts))
        news = "a missing value" if _has_gaps(texts) and not self.had_gaps else ""
        reading = Reading(
            ids=[*self._ids(terms)[of_rows].T, _hashes(terms)[of_rows]], features=[terms[of_rows]], news=news
        )
        if not self.dimensions:
            return reading
        assert series.embedder is not None
        vectors = series.embedder.embed(texts.to_pylist())[of_rows]
        return replace(reading, vectors=list(vectors.T * _VECTOR_LENGTH), features=[*reading.features, vectors])

    def to_onnx(self, graph: Graph, cells: str, missing: tuple[str, ...], legacy: bool) -> tuple[list[str], list[str]]:
        raise InputError(
            f"Column {self.name!r} is text, and ONNX cannot cut a text into words. Keep this model as a model file, or "
            "train one that ignores the column."
        )

    def _places(self, found: Words) -> NDArray[np.int64]:
        """Of each word among `words`, or -1."""
        return np.array([self._place_by_word.get(word, -1) for word in found.distinct.to_pylist()], np.int64)[
            found.codes
        ]

    @cached_property
    def _place_by_word(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    @cached_property
    def _id_by_term(self) -> NDArray[np.int32]:
        ids = np.zeros(len(self.rarities), np.int32)
        ids[self.embedded] = np.arange(1, len(self.embedded) + 1)
        return ids

    def _pair_places(self, keys: NDArray[np.int64]) -> NDArray[Any]:
        """Of each among `pairs`, or -1. Hashing all the pairs repays only for many keys."""
        if len(keys) >= len(self.pairs):
            return pc.index_in(keys, pa.array(self.pairs)).fill_null(-1).to_numpy()
        places = np.searchsorted(self.pairs[:-1], keys)
        return np.where(self.pairs[places] == keys, places, -1)

    def _pairs(self, owners: NDArray[np.int64], places: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The text and the key of each pair of known words."""
        are_pairs = (owners[1:] == owners[:-1]) & (places[1:] >= 0) & (places[:-1] >= 0)
        return owners[1:][are_pairs], (places[:-1] * len(self.words) + places[1:])[are_pairs]

    def _terms(self, found: Words, count: int) -> "csr_array":
        """For each text, the rarity of each term that it has, scaled to a length of 1."""
        places = self._places(found)
        pair_owners, keys = self._pairs(found.texts, places)
        pair_places = self._pair_places(keys)
        owners = np.r_[found.texts[places >= 0], pair_owners[pair_places >= 0]]
        terms = np.r_[places[places >= 0], pair_places[pair_places >= 0] + len(self.words)]
        matrix = _presence(owners, terms, (count, len(self.rarities)))
        owners, values = np.repeat(np.arange(count), np.diff(matrix.indptr)), self.rarities[matrix.indices]
        matrix.data = (values / np.sqrt(np.bincount(owners, values**2))[owners]).astype(np.float32)
        return matrix

    def _ids(self, terms: "csr_array") -> NDArray[np.int32]:
        """Each text's highest."""
        size = len(self.embedded) + 1
        starts = np.repeat(np.arange(terms.shape[0]) * size, np.diff(terms.indptr))
        rising = np.append(np.sort(starts + self._id_by_term[terms.indices]) - starts, 0)  # within each text
        places = terms.indptr[1:, None] - 1 - np.arange(self.id_count)
        return rising[np.where(places >= terms.indptr[:-1, None], places, -1)].astype(np.int32)


def _chosen_texts(series: Series) -> tuple[pa.Array, Words, NDArray[np.intp]]:
    """The distinct texts of the chosen rows, their words, and which of them each row has. A missing one is empty."""
    text, marked = read_categories(series)
    used, of_rows = distinct_of(series.table.chosen(text.codes))
    texts = pc.if_else(marked[used], "", text.values.take(used))
    return texts, words_of(texts), of_rows


def _hashes(terms: "csr_array") -> NDArray[np.int32]:
    sums = np.cumsum(np.r_[0, mix_bits(0, terms.indices)], dtype=np.int64)
    return (np.diff(sums[terms.indptr]) % _HASHES + _HASHES).astype(np.int32)


def _has_gaps(texts: pa.Array) -> bool:
    return pc.index(texts, "").as_py() >= 0


def _presence(owners: NDArray[Any], terms: NDArray[Any], shape: tuple[int, int]) -> "csr_array":
    """A matrix with an entry for each term of each text."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(terms), bool), (owners.astype(np.int32), terms.astype(np.int32))), shape)


def _text_counts(owners: NDArray[Any], terms: NDArray[Any], size: int) -> NDArray[np.intp]:
    """In how many texts each term is."""
    return np.diff(_presence(terms, owners, (size, int(owners.max(initial=0)) + 1)).indptr).astype(np.intp)


def _most_frequent(counts: NDArray[np.intp], most: int, least_count: int) -> NDArray[np.int64]:
    return np.argsort(-counts, kind="stable")[: min(most, int((counts >= least_count).sum()))]
