"""The parameters of an ensemble."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.errors import InputError, require_integer, require_number
from hotloop.storage.atomic import PathLike
from hotloop.tables.settings import SharedSettings, check_shared_settings, is_auto

MOST_MEMBERS = 1024


@dataclass(eq=False, repr=False, kw_only=True)
class EnsembleSettings(SharedSettings):
    """As scikit-learn requires, the constructor only stores its arguments. They are checked when they are used."""

    members: int | str = "auto"
    folds: int | str = "auto"
    max_seconds: float | None = None
    hidden_layer_sizes: int | Iterable[int] | str = "auto"
    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    random_state: int | np.random.RandomState | None = None
    verbose: bool = False
    column_types: Mapping[Any, str] | None = None
    missing_values: Any = None
    date_order: str | None = None
    pretrained: PathLike | None = None
    device: str = "auto"
    precision: str = "auto"
    deterministic: bool = False
    scoring: Any = "loss"
    weight_decay: float | str = "auto"

    plain = False
    early_stopping = True
    validation_fraction = 1 / 8  # the latest rows, in place of folds
    memory_budget = None  # each member draws from all rows at once, so they cannot stream


def check_ensemble_settings(settings: EnsembleSettings) -> None:
    check_shared_settings(settings)
    members, folds = _count("members", settings.members, least=1), _count("folds", settings.folds, least=2)
    if members and folds and folds > members:
        raise InputError(f"Each of {folds} folds needs a member, and there are {members}.")
    if settings.max_seconds is not None:
        require_number("max_seconds", settings.max_seconds, positive=True)


def _count(name: str, given: Any, least: int) -> int | None:
    if is_auto(given):
        return None
    require_integer(name, given, least=least)
    if given > MOST_MEMBERS:
        raise InputError(f"{name} must be at most {MOST_MEMBERS:,}, got {given:,}.")
    return int(given)
