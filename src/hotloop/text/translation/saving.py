"""A translator in a model file."""

from dataclasses import asdict, dataclass
from typing import Any

from hotloop import nn
from hotloop.engine.saving import check_weights, read_part
from hotloop.engine.trainer import Trainer
from hotloop.errors import InputError, require_integer
from hotloop.nn.description import describe
from hotloop.storage.model_file import ModelFile, grouped, interpreting
from hotloop.text.subwords import Subwords
from hotloop.text.translation.lines import Fitted
from hotloop.text.translation.recipe import LONGEST_LINE, Settings
from hotloop.text.translation.spacing import Spacing


@dataclass(frozen=True)
class SavedTranslator:
    settings: Settings
    random_state: int | None
    warm_start: bool
    fitted: Fitted
    summary: dict[str, Any]

    def as_file(self) -> ModelFile:
        fitted = self.fitted
        header = {
            "settings": asdict(self.settings),
            "random_state": self.random_state,
            "warm_start": self.warm_start,
            "model": describe(fitted.trainer.model, nn),
            "merges": fitted.subwords.merges,
            "kept_spaces": fitted.spacing.kept,
            "slack": fitted.slack,
            "longest_source": fitted.longest_source,
            "summary": self.summary,
        }
        return ModelFile("The pickle", "translator", header, grouped("parameter", fitted.trainer.parameters()))

    @classmethod
    def read(cls, file: ModelFile, **placement: Any) -> "SavedTranslator":
        header, weights = file.header, file.group("parameter")
        with interpreting(file.path):
            settings = Settings(**header["settings"])
            summary = dict(header["summary"])
            model = read_part(header, "model")
            subwords = Subwords(header["merges"])
            seed, slack = header["random_state"], header["slack"]
            spacing = Spacing(str(header["kept_spaces"])) if "kept_spaces" in header else Spacing.for_format_1(subwords)
            longest_source = header.get("longest_source")
            require_integer("its longest_source", longest_source or 1)
            require_integer("its random_state", seed or 0, least=0)
            require_integer("its slack", slack)
            if not isinstance(model, nn.Transformer) or check_weights(model, None, weights) != subwords.size:
                raise InputError("its model does not match its vocabulary.")
        trainer = Trainer(model, "cross_entropy", seed=0, **placement)
        trainer.set_parameters(weights)
        limits = min(slack, LONGEST_LINE), settings.max_length, longest_source
        fitted = Fitted(trainer.build(), subwords, spacing, *limits)
        return cls(settings, seed, bool(header.get("warm_start")), fitted, summary)
