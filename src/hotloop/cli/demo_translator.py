"""The second half of `hotloop demo`: a tiny translator that rewrites synthetic dates."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

import numpy as np

from hotloop.text.translation.translator import Translator

_FORMS = ("{0.day} {0:%B %Y}", "{0:%B} {0.day}, {0:%Y}", "{0:%A}, {0.day} {0:%b %Y}", "{0:%d.%m.%Y}")
_PAIRS, _TEST_PAIRS, _SHOWN = 3000, 200, 4


def synthetic_dates(count: int) -> tuple[list[str], list[str]]:
    """Different days from 1950 to 2049 in four written forms, and each in ISO form."""
    days = [date(1950, 1, 1) + timedelta(int(n)) for n in np.random.default_rng(0).permutation(36_525)[:count]]
    return [_FORMS[number % len(_FORMS)].format(day) for number, day in enumerate(days)], list(map(str, days))


def run_translator_demo(device: str, precision: str, say: Callable[[str], None]) -> dict[str, Any]:
    say(f"training a tiny translator to put dates in ISO form, on {_PAIRS:,} synthetic pairs")
    sources, targets = synthetic_dates(_PAIRS + _TEST_PAIRS)
    shape: dict[str, Any] = {"width": 64, "heads": 4, "layers": 1, "feed_forward": 128, "dropout": 0.0}
    translator = Translator(**shape, epochs=5, random_state=0, verbose=True, device=device, precision=precision)
    translator.fit(sources[:_PAIRS], targets[:_PAIRS])
    unseen = sources[_PAIRS:]
    outputs = translator.translate(unseen)
    return {
        "examples": list(zip(unseen, outputs, strict=True))[:_SHOWN],
        "exact": np.mean(np.equal(outputs, targets[_PAIRS:])),
    }
