"""The estimators' parameters, their checks, and their form in a model file."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from hotloop.distributed import world
from hotloop.errors import InputError, require_choice, require_integer, require_number
from hotloop.ops.activations import ACTIVATIONS
from hotloop.tables.columns.inference import KINDS, Hints

_SCHEDULES = ("auto", "constant", "linear", "cosine")
_USE_A_SCHEDULE = "The rate falls over the planned epochs with learning_rate='cosine' or 'linear'."
# The values that scikit-learn's MLP takes and these estimators do not. With none listed, any but the default.
_FOREIGN: dict[str, tuple[tuple[str, ...], str]] = {
    "solver": (("lbfgs",), "Use solver='adam', which suits small tables too."),
    "learning_rate": (("invscaling", "adaptive"), _USE_A_SCHEDULE),
    "power_t": ((), _USE_A_SCHEDULE),
    "max_fun": ((), "Use max_iter to limit the training."),
    "loss": (
        ("poisson",),
        "Use loss='squared_error' on the logarithm of y, or an hl.Trainer with your own hl.nn.Loss.",
    ),
}


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


@dataclass(eq=False, repr=False)
class Settings(BaseEstimator):
    """As scikit-learn requires, the constructor only stores its arguments. They are checked when they are used."""

    hidden_layer_sizes: int | Iterable[int] | str = "auto"
    activation: str = "auto"
    _: KW_ONLY
    plain: bool = False
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | str = "auto"
    learning_rate: str = "auto"
    learning_rate_init: float | str = "auto"
    max_iter: int | str = "auto"
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float | str = "auto"
    epsilon: float = 1e-8
    n_iter_no_change: float | str = "auto"
    dropout: float | str = "auto"
    column_types: Mapping[Any, str] | None = None
    missing_values: Any = None
    date_order: str | None = None
    device: str = "auto"
    precision: str = "auto"
    deterministic: bool = False
    memory_budget: int | str | None = None
    power_t: float = 0.5
    max_fun: int = 15_000

    def _check_settings(self) -> None:
        for name, (values, advice) in _FOREIGN.items():
            value = getattr(self, name, None)
            if np.isscalar(value) and (value in values if values else value != getattr(Settings, name)):
                raise InputError(f"{name}={value!r} has no meaning in hotloop. {advice}")
        self._widths()
        self._hints()
        require_choice("activation", self.activation, ["auto", *ACTIVATIONS, "logistic"])
        require_choice("solver", self.solver, ("adam", "sgd"))
        require_choice("learning_rate", self.learning_rate, _SCHEDULES)
        for name in ("batch_size", "max_iter", "n_iter_no_change"):
            value = getattr(self, name)
            if not is_auto(value) and not (name == "n_iter_no_change" and value == np.inf):
                require_integer(name, value)
        for name in ("alpha", "tol"):
            require_number(name, getattr(self, name))
        require_number("epsilon", self.epsilon, positive=True)
        if not is_auto(self.learning_rate_init):
            require_number("learning_rate_init", self.learning_rate_init, positive=True)
        for name in ("dropout", "beta_2", "momentum", "beta_1", "validation_fraction"):
            if name not in ("dropout", "beta_2") or not is_auto(getattr(self, name)):
                require_number(name, getattr(self, name), below=1)
        for name in ("plain", "shuffle", "warm_start", "nesterovs_momentum", "deterministic", "early_stopping"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_) and not (name == "early_stopping" and is_auto(value)):
                raise InputError(f"{name} must be True or False, got {value!r}.")
        if not isinstance(self.random_state, np.random.RandomState | None):
            require_integer("random_state", self.random_state, least=0)

    def _widths(self) -> tuple[int, ...] | str:
        sizes = self.hidden_layer_sizes
        if is_auto(sizes):
            return "auto"
        widths: list[Any] = list(sizes) if isinstance(sizes, Iterable) else [sizes]
        if not all(isinstance(width, Integral) and not isinstance(width, bool) and int(width) > 0 for width in widths):
            raise InputError(f"hidden_layer_sizes must be positive integers, got {sizes!r}.")
        return tuple(map(int, widths))

    def _hints(self) -> Hints:
        kinds, marks = self.column_types or {}, self.missing_values
        if not isinstance(kinds, Mapping) or not all(isinstance(key, str | Integral) for key in kinds):
            raise InputError(f"column_types must map names or positions of columns to types, got {kinds!r}.")
        for kind in kinds.values():
            require_choice("Each of column_types", kind, KINDS)
        if self.date_order is not None:
            require_choice("date_order", self.date_order, ("day", "month"))
        marks = () if marks is None else [marks] if np.isscalar(marks) else marks
        return Hints(kinds, tuple(map(str, marks)), self.date_order)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return world().broadcast_object(int(check_random_state(self.random_state).randint(2**31 - 1)))

    def _placement(self) -> dict[str, Any]:
        where = {"device": self.device, "precision": self.precision, "memory_budget": self.memory_budget}
        return where | {"deterministic": bool(self.deterministic)}

    def _saved_settings(self) -> dict[str, Any]:
        """The parameters as JSON, less those that say where the model runs. A mapping's keys need not be text."""
        settings = {name: value for name, value in self.get_params().items() if name not in self._placement()}
        settings["hidden_layer_sizes"] = self._widths()
        settings["random_state"] = self.random_state if isinstance(self.random_state, Integral) else None
        settings["missing_values"] = self._hints().missing or None
        return {name: {"pairs": list(x.items())} if isinstance(x, Mapping) else x for name, x in settings.items()}


def restored_settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    def restored(value: Any) -> Any:
        return dict(value["pairs"]) if isinstance(value, dict) else tuple(value) if isinstance(value, list) else value

    return {name: restored(value) for name, value in saved.items()}
