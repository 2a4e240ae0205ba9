"""From the options of `hotloop train` to an estimator: its task, and the labels that the options name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from hotloop.errors import InputError, require_choice
from hotloop.messages import listed
from hotloop.tables.commands.models import NETWORKS
from hotloop.tables.ensemble.settings import EnsembleSettings, check_ensemble_settings
from hotloop.tables.settings import Settings, SharedSettings, check_settings
from hotloop.tables.targets import Numbers
from hotloop.tables.targets.decisions import Decision
from hotloop.tables.tasks import Classifier, Regressor

_TASK_OF = {
    field.name: task
    for task, kind in {"classification": Classifier, "regression": Regressor}.items()
    for field in fields(kind)
}


def implied_task(task: str, settings: Mapping[str, Any], label_separator: str | None) -> str:
    """An option that only one task has settles it."""
    require_choice("--task", task, ("auto", *NETWORKS))
    reasons = {} if task == "auto" else {task: f"--task {task}"}
    if label_separator is not None:
        reasons.setdefault("classification", "--label-separator")
    for name in filter(_TASK_OF.__contains__, settings):
        reasons.setdefault(_TASK_OF[name], "--" + name.replace("_", "-"))
    if len(reasons) > 1:
        raise InputError(f"{reasons['classification']} is for classes, and {reasons['regression']} for numbers.")
    return next(iter(reasons), "auto")


def checked_settings(settings: Mapping[str, Any], ensemble: bool) -> SharedSettings:
    """Checks all that needs no data, and returns what both tasks share."""
    shared = {name: value for name, value in settings.items() if name not in _TASK_OF}
    Decision.of(settings.get("pos_label"), settings.get("threshold"))
    if ensemble:
        check_ensemble_settings(checked := EnsembleSettings(**shared))
        return checked
    check_settings(of_one := Settings(**shared))
    return of_one


def unlearned_numbers(settings: Mapping[str, Any]) -> Numbers:
    """What a regression would learn."""
    own = {name: value for name, value in settings.items() if _TASK_OF.get(name) == "regression"}
    return Regressor(**own).unlearned_target()


def with_labels(settings: Mapping[str, Any], labels: list[Any]) -> dict[str, Any]:
    """An option spells a label, which in the model may be a number."""
    known = {str(label): label for label in labels}

    def label_of(word: str, flag: str) -> Any:
        if word not in known:
            raise InputError(f"{flag} names {listed([word])}, and the classes are {listed(labels)}.")
        return known[word]

    typed = dict(settings)
    if "pos_label" in settings:
        typed["pos_label"] = label_of(settings["pos_label"], "--pos-label")
    if isinstance(weights := settings.get("class_weight"), Mapping):
        typed["class_weight"] = {label_of(word, "--class-weight"): weight for word, weight in weights.items()}
    return typed
