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

    plain = False
    memory_budget = None  # each member draws from all rows at once, so they cannot stream


def check_ensemble_settings(settings: EnsembleSettings) -> None:
    check_shared_settings(settings)
    if not is_auto(settings.members):
        require_integer("members", settings.members)
        require_number("members", settings.members, below=MOST_MEMBERS + 1)
    if not is_auto(settings.folds):
        require_integer("folds", settings.folds, least=2)
        if not is_auto(settings.members) and int(settings.folds) > int(settings.members):
            raise InputError(f"Each of {settings.folds} folds needs a member, and there are {settings.members}.")
    if settings.max_seconds is not None:
        require_number("max_seconds", settings.max_seconds, positive=True)
