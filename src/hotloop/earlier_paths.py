"""The module paths that earlier releases wrote into pickles, and where their classes are now.

`pickle` imports a class's module by the stored path, so each of these paths stays importable, as a module that holds
only those classes. When a class that a pickle can hold moves or is renamed, add it here.
"""

import sys
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

MOVED = {
    "hotloop.data.columns.Column": "hotloop.tables.columns.registry:PickledColumn",
    "hotloop.data.preparation.Preparation": "hotloop.tables.columns.preparation:Preparation",
    "hotloop.data.scaling.Scaler": "hotloop.tables.columns.scaling:Scaler",
    "hotloop.models.estimators.MLPClassifier": "hotloop.tables.estimators:MLPClassifier",
    "hotloop.models.estimators.MLPRegressor": "hotloop.tables.estimators:MLPRegressor",
    "hotloop.models.fitted.Fitted": "hotloop.tables.fitted:Fitted",
    "hotloop.models.fitted.History": "hotloop.tables.fitted:History",
    "hotloop.models.fitted.TargetColumn": "hotloop.tables.fitted:TargetColumn",
    "hotloop.models.loading.load": "hotloop.loading:load",
    "hotloop.models.perceptron.NotFittedError": "hotloop.tables.estimators:NotFittedError",
    "hotloop.models.targets.Classes": "hotloop.scoring.classes:Classes",
    "hotloop.models.targets.Numbers": "hotloop.tables.targets:Numbers",
    "hotloop.models.translator.Translator": "hotloop.text.translation.translator:Translator",
    "hotloop.models.translator_recipe.Settings": "hotloop.text.translation.recipe:Settings",
    "hotloop.training.profiling.KernelTime": "hotloop.engine.profiling:KernelTime",
    "hotloop.training.profiling.Profile": "hotloop.engine.profiling:Profile",
    "hotloop.training.progress.Epoch": "hotloop.engine.training.progress:Epoch",
    "hotloop.training.trainer.Trainer": "hotloop.engine.trainer:Trainer",
}


class _EarlierModules:
    """Finds and loads those modules and their packages. Python asks it only about names that no file has."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not any(path.startswith(f"{name}.") for path in MOVED):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        for path, home in MOVED.items():
            owner, _, name = path.rpartition(".")
            if owner == module.__name__:
                setattr(module, name, resolve_name(home))


def keep_importable() -> None:
    sys.meta_path.append(_EarlierModules())
