"""Cutting texts into words, in any script."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# A sign is a word of its own, and so is each character of a script that is written without spaces.
_ALONE = r"([^\pL\pN\pM\s']|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])"
_ALONE_IN_ASCII = r"([^a-z0-9\s'])"  # the same, where the other takes milliseconds to compile


class Words(NamedTuple):
    """For each word of some texts, in order: the number of its text, and its place among the `distinct` words."""

    texts: NDArray[np.int64]
    codes: NDArray[np.int32]
    distinct: pa.Array


def words_of(texts: pa.Array) -> Words:
    """In lower case. The slow steps see each distinct run of characters between spaces only once."""
    runs = pc.utf8_split_whitespace(texts)
    encoded = runs.flatten().dictionary_encode()
    plain = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKC"))
    plain = pc.replace_substring(plain, "\N{RIGHT SINGLE QUOTATION MARK}", "'")
    alone = _ALONE_IN_ASCII if pc.all(pc.string_is_ascii(plain)).as_py() else _ALONE
    parts = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(pc.replace_substring_regex(plain, alone, r" \1 ")))
    words = parts.flatten().dictionary_encode()
    of_runs = pa.LargeListArray.from_arrays(parts.offsets.cast(pa.int64()), words.indices).take(encoded.indices)
    owners = pc.list_parent_indices(runs).to_numpy()[pc.list_parent_indices(of_runs).to_numpy()]
    codes = of_runs.flatten().to_numpy()
    is_word = codes != pc.index(words.dictionary, "").as_py()
    return Words(owners[is_word], codes[is_word], words.dictionary)
