"""The estimators' parameters, and the network, optimizer and plan that they stand for."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from hotloop import nn, optim
from hotloop.errors import InputError, require_choice, require_integer, require_number
from hotloop.ops.activations import ACTIVATIONS

_SYNONYMS = {"logistic": "sigmoid"}
_AUTO_BATCH_POWERS = (5, 12)  # batches of 32 to 4,096
_AUTO_STEPS, _AUTO_EPOCHS = 50_000, (10, 200)
_AUTO_STOPPING_ROWS = 200  # a tenth of fewer rows says too little about when to stop


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


class Settings(BaseEstimator):
    """As scikit-learn requires, the constructor only stores its arguments. They are checked when they are used."""

    def __init__(
        self,
        hidden_layer_sizes: int | Iterable[int] = (128, 128),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float = 1e-3,
        max_iter: int | str = "auto",
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        dropout: float = 0.0,
        device: str = "auto",
        precision: str = "auto",
        deterministic: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.dropout = dropout
        self.device = device
        self.precision = precision
        self.deterministic = deterministic

    def _check_settings(self) -> None:
        self._widths()
        require_choice("activation", self.activation, [*ACTIVATIONS, *_SYNONYMS])
        require_choice("solver", self.solver, ("adam", "sgd"))
        for name in ("batch_size", "max_iter"):
            if not _is_auto(getattr(self, name)):
                require_integer(name, getattr(self, name))
        if self.n_iter_no_change != np.inf:
            require_integer("n_iter_no_change", self.n_iter_no_change)
        for name in ("alpha", "tol"):
            require_number(name, getattr(self, name))
        for name in ("learning_rate_init", "epsilon"):
            require_number(name, getattr(self, name), positive=True)
        for name in ("dropout", "momentum", "beta_1", "beta_2", "validation_fraction"):
            require_number(name, getattr(self, name), below=1)
        for name in ("shuffle", "warm_start", "nesterovs_momentum", "deterministic", "early_stopping"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_) and not (name == "early_stopping" and _is_auto(value)):
                raise InputError(f"{name} must be True or False, got {value!r}.")
        if not isinstance(self.random_state, np.random.RandomState | None):
            require_integer("random_state", self.random_state, least=0)

    def _widths(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        widths = list(sizes) if isinstance(sizes, Iterable) else [sizes]
        if not all(isinstance(width, Integral) and not isinstance(width, bool) and width > 0 for width in widths):
            raise InputError(f"hidden_layer_sizes must be positive integers, got {sizes!r}.")
        return [int(width) for width in widths]

    def _network(self, outputs: int) -> nn.Layer:
        layers: list[nn.Layer] = []
        for width in self._widths():
            # A dropout of 0 compiles to nothing. It is there so that the parameters' names do not depend on the rate.
            layers += [nn.Dense(width, _SYNONYMS.get(self.activation, self.activation)), nn.Dropout(self.dropout)]
        return nn.Sequential(*layers, nn.Dense(outputs))

    def _optimizer(self, penalty_share: float) -> optim.Optimizer:
        rate, l2 = self.learning_rate_init, self.alpha * penalty_share
        if self.solver == "sgd":
            return optim.SGD(rate, momentum=self.momentum, nesterov=bool(self.nesterovs_momentum), l2=l2)
        return optim.Adam(rate, betas=(self.beta_1, self.beta_2), epsilon=self.epsilon, l2=l2)

    def _batch_size(self, rows: int) -> int:
        """By default the power of two nearest the square root of the rows: an epoch's steps grow as slowly."""
        if _is_auto(self.batch_size):
            return 2 ** int(np.clip(round(np.log2(rows) / 2), *_AUTO_BATCH_POWERS))
        return min(int(self.batch_size), rows)

    def _epochs(self, rows: int) -> int:
        if _is_auto(self.max_iter):
            return int(np.clip(_AUTO_STEPS * self._batch_size(rows) // rows, *_AUTO_EPOCHS))
        return int(self.max_iter)

    def _stops_early(self, rows: int) -> bool:
        return rows >= _AUTO_STOPPING_ROWS if _is_auto(self.early_stopping) else bool(self.early_stopping)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _placement(self) -> dict[str, Any]:
        return {"device": self.device, "precision": self.precision, "deterministic": bool(self.deterministic)}

    def _saved_settings(self) -> dict[str, Any]:
        """The parameters as JSON, less those that say where the model runs."""
        settings = {name: value for name, value in self.get_params().items() if name not in self._placement()}
        seed = self.random_state if isinstance(self.random_state, Integral) else None
        return settings | {"hidden_layer_sizes": self._widths(), "random_state": seed}
