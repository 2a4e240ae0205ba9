"""Lines through a trained model: from text to token ids, to the model's ids, and back to text."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.data.sequences import Flat
from hotloop.engine.trainer import Trainer
from hotloop.text.subwords import Subwords
from hotloop.text.translation.corpus import characters_in, encode, line_numbers
from hotloop.text.translation.spacing import Spacing

_FAR_LONGER = 1.5  # two of the longest sentences on one line are past this, and a model tends to drop one
_CALLER = 4  # the frames from a warning up to the line that called `Translator.translate`


@dataclass(frozen=True)
class Fitted:
    """A translation has at most `slack` tokens more than twice its source's, and at most `max_length`.

    longest_source: the characters of the longest in training. Files of format 1 do not say.
    """

    trainer: Trainer
    subwords: Subwords
    spacing: Spacing
    slack: int
    max_length: int
    longest_source: int | None


class Translation:
    """Translates the lines of one text, in as many parts as it comes in. The options are those of `translate`."""

    def __init__(self, fitted: Fitted, beam: int | None, temperature: Any, **search: Any) -> None:
        if beam is None:
            beam = 1 if temperature else 4
        self._fitted = fitted
        self._search = {"beam": beam, "temperature": temperature, **search}
        self._lines = 0  # in the earlier parts, which warnings count on from
        self._sources = 0  # those of them that were not empty, which samples count on from

    def __call__(self, lines: list[str]) -> list[str]:
        fitted = self._fitted
        subwords, limit = fitted.subwords, fitted.max_length
        lines = fitted.spacing.apply(lines)
        encoded = encode(subwords, lines, limit)
        self._warn_of_long_lines(lines, encoded)
        places = np.flatnonzero(encoded.lengths)
        inputs = subwords.closed(encoded.select(places, limit))
        outputs = fitted.trainer.generate(
            inputs,
            start_id=subwords.boundary,
            end_id=subwords.boundary,
            max_length=np.minimum(2 * inputs.lengths + fitted.slack, limit),
            transitions=subwords.transitions,
            first_place=self._sources,
            **self._search,
        )
        self._lines += len(lines)
        self._sources += len(places)
        translations = [""] * len(lines)
        for place, text in zip(places, subwords.decode(outputs), strict=True):
            translations[place] = " ".join(text.splitlines())
        return translations

    def _warn_of_long_lines(self, lines: list[str], encoded: Flat) -> None:
        limit, longest = self._fitted.max_length, self._fitted.longest_source
        cut = encoded.lengths > limit
        if cut.any():
            which = line_numbers(cut, self._lines)
            warnings.warn(f"Only the first {limit} tokens are translated of {which}.", stacklevel=_CALLER)
        if longest is None:
            return
        unfamiliar = ~cut & np.array([characters_in(line) > _FAR_LONGER * longest for line in lines], bool)
        if unfamiliar.any():
            warnings.warn(
                f"The longest source in training had {longest:,} characters, so parts of the far longer "
                f"{line_numbers(unfamiliar, self._lines)} may be left out. Give each sentence a line of its own.",
                stacklevel=_CALLER,
            )
