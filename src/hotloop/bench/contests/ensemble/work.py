"""What every engine of `ensemble-train` is given: synthetic rows, and each member's settings and first weights."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

# The first layer's matrix and bias, then the next layer's, and so on. Each has a first axis for the members.
Weights: TypeAlias = list[NDArray[np.float32]]

# The defaults of `hl.optim.Muon`, written out so that the peers and the reference take nothing from it.
MOMENTUM, POLYNOMIAL, LEAST_NORM, STEP_SIZE = 0.95, (3.4445, -4.7750, 2.0315), 1e-7, 0.2
BETAS, EPSILON = (0.9, 0.999), 1e-8

_FIRST_STEPS = 3


@dataclass(frozen=True)
class Sizes:
    """widths: of the inputs and of each hidden layer. steps: in an epoch."""

    members: int = 32
    widths: tuple[int, ...] = (152, 384, 384, 384)
    batch: int = 512
    steps: int = 100
    epochs: int = 5

    def __str__(self) -> str:
        return f"{self.members} members of {'-'.join(map(str, self.widths))}-1, relu, batch {self.batch:,}"


QUICK = Sizes(members=4, widths=(16, 48, 48, 48), batch=128, steps=20, epochs=3)


@dataclass(frozen=True)
class Work:
    """rows: of X, those that each member trains on. iterations: of Newton-Schulz."""

    sizes: Sizes
    X: NDArray[np.float32]
    y: NDArray[np.float32]
    rows: NDArray[np.int32]
    rates: NDArray[np.float32]
    decays: NDArray[np.float32]
    dropouts: NDArray[np.float32]
    weights: Weights
    iterations: int = 5

    @classmethod
    def draw(cls, sizes: Sizes) -> Self:
        """Each member has four fifths of the rows. The target is a random network's output, with noise."""
        generator, members = np.random.default_rng(0), sizes.members
        own = sizes.steps * sizes.batch
        X = generator.standard_normal((own * 5 // 4, sizes.widths[0]), np.float32)
        signal = np.tanh(X @ generator.normal(0, X.shape[1] ** -0.5, (X.shape[1], 16))) @ generator.normal(size=16)
        y = signal / signal.std() + generator.normal(0, 0.3, len(X))
        rows = np.stack([generator.permutation(len(X))[:own] for _ in range(members)])
        spans = np.geomspace(3e-4, 5e-3, members), np.geomspace(0.01, 1, members), np.linspace(0, 0.4, members)
        rates, decays, dropouts = (generator.permutation(span).astype(np.float32) for span in spans)
        weights = [
            generator.uniform(-(inputs**-0.5), inputs**-0.5, (members, *shape)).astype(np.float32)
            for inputs, width in pairwise((*sizes.widths, 1))
            for shape in ((inputs, width), (width,))
        ]
        return cls(sizes, X, y.astype(np.float32), rows.astype(np.int32), rates, decays, dropouts, weights)

    @property
    def first_rows(self) -> NDArray[np.int32]:
        """Those of the few steps that are checked number by number."""
        return np.ascontiguousarray(self.rows[:, : _FIRST_STEPS * self.sizes.batch])

    @property
    def muon_places(self) -> range:
        """Among the weights, those of the hidden layers' matrices. The rest get AdamW."""
        return range(0, len(self.weights) - 2, 2)

    def muon_groups(self, stacked: bool) -> list[list[int]]:
        """The places that share their Newton-Schulz products: if `stacked`, those of one shape."""
        groups: dict[object, list[int]] = {}
        for place in self.muon_places:
            groups.setdefault(self.weights[place].shape if stacked else place, []).append(place)
        return list(groups.values())
