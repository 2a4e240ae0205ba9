"""Parameters that were set before the first X, and wait for the network that it decides."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from hotloop.data.deferred import Deferred
from hotloop.engine.network import Network
from hotloop.errors import InputError


class EarlyParameters:
    """Those that a network refuses stay, so that the next call cannot go on with random ones in their place."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._unknown: set[str] = set()  # the names that a network had no parameter for

    def update(self, parameters: Mapping[str, Any]) -> None:
        """An unknown name cannot be mended by setting it again, so any later call drops it."""
        kept = {name: x for name, x in self._values.items() if name not in self._unknown}
        self._values = kept | {name: x if isinstance(x, Deferred) else np.array(x) for name, x in parameters.items()}

    def hand_over(self, network: Network, seed: int) -> None:
        """Gives a new network its first weights: these, and random ones for the rest."""
        names = network.store.parameters.keys()
        self._unknown = (self._unknown | self._values.keys()) - names
        try:
            given = network.store.checked(self._values)
        except InputError as error:
            raise InputError(f"{error} Call set_parameters again with the right ones.") from None
        network.store.initialize(seed, given)
        if self._unknown and (unset := sorted(names - self._values.keys())):
            warnings.warn(
                f"{min(self._unknown)!r} was refused, and parameters such as {unset[0]!r} have not been set since. "
                "They start from their initial values.",
                stacklevel=7,
            )
        self._values = {}
