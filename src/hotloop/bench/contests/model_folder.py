"""The folder from which every engine of a contest loads its model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hotloop.text.pretrained.folder import write_body, write_language_model
from hotloop.text.pretrained.hub import Repository
from hotloop.text.pretrained.model import Pretrained, open_pretrained

_DEVIATION = 0.02  # with which Transformers starts these families


@dataclass(frozen=True)
class ModelFolder:
    """pretrained: a name on the Hub, or a folder.

    random_weights: takes only its config and tokenizer, so that a machine needs no weights to time the real shape.
    """

    pretrained: str
    random_weights: bool = False

    def describe(self) -> str:
        """A folder's place means nothing on another machine."""
        name = Path(self.pretrained).resolve().name if Path(self.pretrained).is_dir() else self.pretrained
        return f"{name}, with random weights" if self.random_weights else name

    def check(self) -> Pretrained:
        """Refuses what hotloop cannot load, before any work."""
        if not self.random_weights:
            return open_pretrained(self.pretrained)[0]
        repository = Repository.open(self.pretrained)
        return Pretrained(repository.name, repository.documents())

    def make(self, scratch: Path) -> Path:
        model = self.check()
        if not self.random_weights:
            return Repository.open(self.pretrained).folder.resolve()
        architecture, generator = model.architecture, np.random.default_rng(0)
        parameters = {
            link.name: link.name.endswith(".gain") + _DEVIATION * generator.standard_normal(link.shape, np.float32)
            for link in (*architecture.links(), *architecture.language_links())
        }
        (write_language_model if architecture.decoder else write_body)(scratch / "model", model, parameters)
        return scratch / "model"
