"""What a user may set of an embedder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hotloop.errors import InputError, require_choice
from hotloop.ops.tokens.neighbours import POOLINGS
from hotloop.text.embedding.pipeline import Pipeline, read_pipeline
from hotloop.text.pretrained.model import Pretrained
from hotloop.text.pretrained.tuning import check_settings
from hotloop.text.subwords import as_lines

_DOCUMENT_PROMPTS = ("document", "passage", "corpus")  # the names that models give it


@dataclass(frozen=True)
class Settings:
    """As `Embedder` describes them."""

    pooling: str | None = None
    normalize: bool | None = None
    max_length: int | None = None
    prompts: Mapping[str, str] | None = None
    epochs: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    lora: int | None = None

    def __post_init__(self) -> None:
        counts = {"max_length": self.max_length, "epochs": self.epochs, "batch_size": self.batch_size}
        check_settings(self.learning_rate, **counts, lora=self.lora)
        if self.batch_size == 1:
            raise InputError(f"batch_size must be at least 2, so that a pair has a negative, got {self.batch_size}.")
        if self.pooling is not None:
            require_choice("pooling", self.pooling, POOLINGS)
        if self.normalize not in (None, True, False):
            raise InputError(f"normalize must be True, False or None, got {self.normalize!r}.")
        if self.prompts is not None:
            if not isinstance(self.prompts, Mapping):
                raise InputError(f'prompts must be a dict such as {{"query": "query: "}}, got {self.prompts!r}.')
            as_lines([*self.prompts, *self.prompts.values()], "prompts")
            object.__setattr__(self, "prompts", dict(self.prompts))

    def pipeline(self, model: Pretrained) -> Pipeline:
        """The model's own, with what is set here in its place. It has a prompt for "query" and one for "document"."""
        own = read_pipeline(model)
        prompts = {**own.prompts, **(self.prompts or {})}
        for_documents = next((prompts[name] for name in _DOCUMENT_PROMPTS if prompts.get(name)), "")
        return replace(
            own,
            pooling=self.pooling or own.pooling,
            normalize=own.normalize if self.normalize is None else bool(self.normalize),
            max_length=model.length_limit(self.max_length or own.max_length),
            prompts={"query": "", **prompts, "document": for_documents},
        )
