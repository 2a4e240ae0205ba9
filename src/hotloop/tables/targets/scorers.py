"""scikit-learn's scorers, applied to outputs that the network has given already.

scikit-learn is slow to import, so that waits until a scorer is given.
"""

import math
import warnings
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import InputError
from hotloop.messages import listed
from hotloop.scoring.classes import Classes
from hotloop.tables.targets import Numbers, Target


def require_scorer(argument: str, given: Any) -> None:
    from sklearn.metrics import get_scorer_names

    if given is None or callable(given) or (isinstance(given, str) and given in get_scorer_names()):
        return
    near = get_close_matches(given, get_scorer_names(), cutoff=0.5) if isinstance(given, str) else []
    advice = f" The nearest names are {listed(near)}." if near else ""
    raise InputError(f"{argument} must be a scikit-learn scorer or the name of one, got {given!r}.{advice}")


@dataclass(frozen=True)
class Scorer:
    """`given` is a scorer, the name of one, or None for the estimator's own `score`. It came as `argument`.

    A scorer that is named gets two classes as 0 and 1, where 1 is the positive one.
    of_labels: whether it must go by the predicted labels, and not by probabilities.
    """

    argument: str
    given: Any
    of_labels: bool = False

    @property
    def name(self) -> str:
        return self.given if isinstance(self.given, str) else "score"

    def __call__(self, target: Target, outputs: NDArray[Any], encoded: NDArray[Any], weights: Any) -> float:
        """NaN for outputs that are not finite."""
        from sklearn.metrics import get_scorer

        from hotloop.tables.targets.stand_ins import stand_in

        if not np.isfinite(outputs).all():
            return math.nan
        if isinstance(self.given, str) and isinstance(target, Classes) and target.outputs == 1:
            outputs, encoded = target.margins(outputs)[:, None], (encoded == target.positive).astype(np.intp)
            target = replace(target, labels=np.arange(2), positive=1)
        model = stand_in(target, self.of_labels)
        scorer = type(model).score if self.given is None else get_scorer(self.given)
        weighted = {} if weights is None else {"sample_weight": weights}
        with warnings.catch_warnings(action="ignore"):  # an early epoch may predict one class alone
            return float(scorer(model, outputs, model.truth(encoded), **weighted))

    def goes_by_labels(self, target: Target, encoded: NDArray[Any], weights: Any) -> bool:
        try:
            replace(self, of_labels=True).check(target, encoded, weights)
        except InputError:
            return False
        return True

    def check(self, target: Target, encoded: NDArray[Any], weights: Any) -> None:
        """Tries it on made-up outputs, so that a scorer that does not suit the rows is refused before training."""
        outputs = np.random.default_rng(0).uniform(-0.1, 0.1, (len(encoded), target.outputs))
        try:
            reason = "it is undefined there" if math.isnan(self(target, outputs, encoded, weights)) else ""
        except AttributeError:
            gives = "numbers" if isinstance(target, Numbers) else "labels" if self.of_labels else "probabilities"
            reason = f"it needs something other than predicted {gives}"
        except (ValueError, TypeError) as error:
            reason = str(error).rstrip(".")
        if reason:
            raise InputError(f"{self.argument}={self.given!r} cannot score {len(encoded):,} held-out rows: {reason}.")
