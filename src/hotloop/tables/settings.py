"""The estimators' parameters, their checks, and their form in a model file."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from typing import Any, cast

import numpy as np

from hotloop.distributed import world
from hotloop.errors import InputError, require_choice, require_integer, require_number
from hotloop.ops.activations import ACTIVATIONS
from hotloop.storage.atomic import PathLike
from hotloop.tables.columns.column import Hints
from hotloop.tables.columns.registry import TYPES
from hotloop.tables.targets.scorers import Scorer, require_scorer

_SCHEDULES = ("auto", "constant", "linear", "cosine")
_USE_A_SCHEDULE = "The rate falls over the planned epochs with learning_rate='cosine' or 'linear'."
# The values that scikit-learn's MLP takes and these estimators do not. With none listed, any but the default.
_FOREIGN: dict[str, tuple[tuple[str, ...], str]] = {
    "solver": (("lbfgs",), "Use solver='adam', which suits small tables too."),
    "learning_rate": (("invscaling", "adaptive"), _USE_A_SCHEDULE),
    "power_t": ((), _USE_A_SCHEDULE),
    "max_fun": ((), "Use max_iter to limit the training."),
}


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


class SharedSettings:
    """The parameters that every estimator of tables has. Each lists them itself, in its own order."""

    hidden_layer_sizes: int | Iterable[int] | str
    batch_size: int | str
    max_iter: int | str
    plain: bool
    early_stopping: bool | str
    validation_fraction: float
    scoring: Any
    weight_decay: float | str
    random_state: int | np.random.RandomState | None
    verbose: bool
    column_types: Mapping[Any, str] | None
    missing_values: Any
    date_order: str | None
    pretrained: PathLike | None
    device: str
    precision: str
    deterministic: bool
    memory_budget: int | str | None


@dataclass(eq=False, repr=False)
class Settings(SharedSettings):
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
    pretrained: PathLike | None = None
    scoring: Any = "loss"
    weight_decay: float | str = "auto"


def check_settings(settings: Settings) -> None:
    for name, (values, advice) in _FOREIGN.items():
        value = getattr(settings, name, None)
        if np.isscalar(value) and (value in values if values else value != getattr(Settings, name)):
            raise InputError(f"{name}={value!r} has no meaning in hotloop. {advice}")
    check_shared_settings(settings)
    require_choice("activation", settings.activation, ["auto", *ACTIVATIONS, "logistic"])
    require_choice("solver", settings.solver, ("adam", "sgd"))
    if settings.solver == "sgd" and not is_auto(settings.weight_decay):
        raise InputError("weight_decay is that of AdamW. With solver='sgd', use alpha.")
    require_choice("learning_rate", settings.learning_rate, _SCHEDULES)
    if not is_auto(settings.n_iter_no_change) and settings.n_iter_no_change != np.inf:
        require_integer("n_iter_no_change", settings.n_iter_no_change)
    for name in ("alpha", "tol"):
        require_number(name, getattr(settings, name))
    require_number("epsilon", settings.epsilon, positive=True)
    if not is_auto(settings.learning_rate_init):
        require_number("learning_rate_init", settings.learning_rate_init, positive=True)
    for name in ("dropout", "beta_2", "momentum", "beta_1", "validation_fraction"):
        if name not in ("dropout", "beta_2") or not is_auto(getattr(settings, name)):
            require_number(name, getattr(settings, name), below=1)
    for name in ("plain", "shuffle", "warm_start", "nesterovs_momentum", "early_stopping"):
        if not (name == "early_stopping" and is_auto(settings.early_stopping)):
            require_flag(name, getattr(settings, name))


def require_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, got {value!r}.")


def check_shared_settings(settings: SharedSettings) -> None:
    widths_of(settings)
    hints_of(settings)
    scorer_of(settings)
    for name in ("batch_size", "max_iter"):
        if not is_auto(getattr(settings, name)):
            require_integer(name, getattr(settings, name))
    if not is_auto(settings.weight_decay):
        require_number("weight_decay", settings.weight_decay)
    require_flag("deterministic", settings.deterministic)
    if not isinstance(settings.random_state, np.random.RandomState | None):
        require_integer("random_state", settings.random_state, least=0)


def widths_of(settings: SharedSettings) -> tuple[int, ...] | str:
    sizes = settings.hidden_layer_sizes
    if is_auto(sizes):
        return "auto"
    widths: list[Any] = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if not all(isinstance(width, Integral) and not isinstance(width, bool) and int(width) > 0 for width in widths):
        raise InputError(f"hidden_layer_sizes must be positive integers, got {sizes!r}.")
    return tuple(map(int, widths))


def hints_of(settings: SharedSettings) -> Hints:
    kinds = settings.column_types or {}
    if not isinstance(kinds, Mapping) or not all(isinstance(key, str | Integral) for key in kinds):
        raise InputError(f"column_types must map names or positions of columns to types, got {kinds!r}.")
    for kind in kinds.values():
        require_choice("Each of column_types", kind, TYPES)
    if not isinstance(settings.pretrained, str | os.PathLike | None):
        raise InputError(f"pretrained must be a name on the Hugging Face Hub or a folder, got {settings.pretrained!r}.")
    if settings.pretrained is not None and "text" not in kinds.values():
        raise InputError("A pretrained model is for columns of text. Name one with --text, or in column_types.")
    if settings.date_order is not None:
        require_choice("date_order", settings.date_order, ("day", "month"))
    marks = () if settings.missing_values is None else settings.missing_values
    marks = [marks] if np.isscalar(marks) else marks
    return Hints(kinds, tuple(map(str, marks)), settings.date_order)


def scorer_of(settings: SharedSettings) -> Scorer | None:
    """None if the loss chooses the epoch."""
    if isinstance(settings.scoring, str) and settings.scoring == "loss":
        return None
    require_scorer("scoring", settings.scoring)
    return Scorer("scoring", settings.scoring)


def seed_of(settings: SharedSettings) -> int:
    if isinstance(settings.random_state, Integral):
        return int(settings.random_state)
    from sklearn.utils import check_random_state  # it is slow to import

    return world().broadcast_object(int(check_random_state(settings.random_state).randint(2**31 - 1)))


def placement_of(settings: SharedSettings) -> dict[str, Any]:
    where = {"device": settings.device, "precision": settings.precision, "memory_budget": settings.memory_budget}
    return where | {"deterministic": bool(settings.deterministic)}


def saved_settings(settings: SharedSettings) -> dict[str, Any]:
    """The parameters as JSON, less those that say where the model runs. A mapping's keys need not be text."""
    names = {field.name for field in fields(cast(Any, settings))} - placement_of(settings).keys()
    saved = {name: getattr(settings, name) for name in sorted(names)}
    saved["hidden_layer_sizes"] = widths_of(settings)
    saved["random_state"] = settings.random_state if isinstance(settings.random_state, Integral) else None
    for name, value in saved.items():
        if callable(value):  # a file holds no code, so a scorer gives way to the default
            saved[name] = getattr(type(settings), name)
        elif isinstance(value, np.ndarray):
            saved[name] = value.tolist()
    saved["pretrained"] = settings.pretrained and os.fspath(settings.pretrained)
    saved["missing_values"] = hints_of(settings).missing or None
    return {name: {"pairs": list(x.items())} if isinstance(x, Mapping) else x for name, x in saved.items()}


def restored_settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return dict(value["pairs"])
        return tuple(value) if isinstance(value, list) else value

    return {name: restored(value) for name, value in saved.items()}
