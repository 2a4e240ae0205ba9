"""From examples to a run that is ready to train: of a new model, or of one that has weights."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from hotloop.engine.trainer import Trainer
from hotloop.engine.training.checkpoint import open_checkpoint
from hotloop.errors import InputError
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import interpreting
from hotloop.text.language import new_model, recipe
from hotloop.text.language.chat import Chat, plain_template, template_of
from hotloop.text.language.corpus import IGNORED, Corpus, Windows, corpus_of
from hotloop.text.language.examples import Example
from hotloop.text.language.fitted import Fitted, decoder_of
from hotloop.text.language.recipe import Recipe, Settings
from hotloop.text.language.tokens import Tokens
from hotloop.text.pretrained import tuning
from hotloop.text.pretrained.model import Pretrained


@dataclass(frozen=True)
class Start:
    """A model that training goes on from. `weights` may be read only when they are needed."""

    model: Pretrained
    weights: Mapping[str, Any]
    has_own_vocabulary: bool


class Run:
    """`start` is None for a model from nothing. `validation` is None to hold out a part of the examples.

    fitted: the model, with whatever weights the run has reached.
    facts: the part of `summary_` that is known before the first step.
    """

    def __init__(
        self,
        start: Start | None,
        examples: Sequence[Example],
        validation: Sequence[Example] | None,
        settings: Settings,
        seed: int | None,
        placement: Mapping[str, Any],
    ) -> None:
        self._settings, self._device = settings, placement["device"]
        self._examples, self._validation_examples = examples, validation
        model, self._recipe, chosen = self._from_nothing() if start is None else self._from_model(start.model)
        trainer = Trainer(
            tuning.adapted(self._recipe.model, settings.lora),
            "cross_entropy",
            self._recipe.optimizer,
            ignore_label=IGNORED,
            batch_tokens=self._recipe.batch_tokens,
            seed=seed,
            **placement,
        )
        if start is not None:
            trainer.set_parameters(start.weights)
        self.fitted = Fitted(model, trainer, start is None or start.has_own_vocabulary)
        optimizer = self._recipe.optimizer
        chosen |= {"epochs": self._recipe.epochs, "batch_tokens": self._recipe.batch_tokens}
        chosen |= {"learning_rate": optimizer.learning_rate, "weight_decay": optimizer.weight_decay}
        self.facts = {
            "examples": len(examples) - self._corpus.empty,
            "skipped_empty": self._corpus.empty,
            "bytes": self._corpus.size,
            "tokens": self._training.targets,
            "validation_tokens": self._held_out.targets if self._held_out else 0,
            "settings": chosen,
        }

    def fit(self, **options: Any) -> Any:
        """`options` are for `Trainer.fit`."""
        training, held_out = self._training, self._held_out
        validation = ((held_out.inputs,), held_out.labels) if held_out else None
        epochs = self._recipe.epochs
        return self.fitted.trainer.fit((training.inputs,), training.labels, epochs, validation=validation, **options)

    def _from_nothing(self) -> tuple[Pretrained, Recipe, dict[str, Any]]:
        """The shape follows the number of tokens, so a model of any shape counts them first."""
        settings, device = self._settings, self._device
        if settings.lora is not None:
            raise InputError("lora adapts a model that is already trained. Give pretrained, or leave lora out.")
        any_shape = recipe.shape_for(settings, 0, device)
        subwords = new_model.learn_subwords(self._examples, settings)
        counting = self._fit_for_conversations(new_model.describe(subwords, any_shape))
        self._corpus = _corpus(self._examples, counting)
        shape = recipe.shape_for(settings, len(self._corpus.counted), device)
        model = self._fit_for_conversations(new_model.describe(subwords, shape))
        self._cut(model, shape.max_length)
        chosen = recipe.from_nothing(settings, decoder_of(model), shape.dropout, self._training, device)
        return model, chosen, {"vocab_size": subwords.size, **asdict(shape)}

    def _from_model(self, model: Pretrained) -> tuple[Pretrained, Recipe, dict[str, Any]]:
        settings, model = self._settings, self._fit_for_conversations(model)
        recipe.require_shape_of(settings, decoder_of(model))
        length = recipe.window_length(settings, model)
        self._corpus = _corpus(self._examples, model)
        self._cut(model, length)
        chosen = recipe.for_tuning(settings, model.architecture, self._training, self._device)
        return model, chosen, tuning.described(length, settings.lora)

    def _cut(self, model: Pretrained, length: int) -> None:
        """An answer needs its prompt, so there the windows overlap."""
        windows = self._corpus.windows(length, overlap=self._corpus.has_prompts)
        self._held_out: Windows | None
        if self._validation_examples is None:
            share = recipe.held_out_share(self._settings, windows.count, windows.targets)
            self._training, self._held_out = windows.split(share)
        else:
            self._training = windows
            self._held_out = _corpus(self._validation_examples, model).windows(length, overlap=True)

    def _fit_for_conversations(self, model: Pretrained) -> Pretrained:
        """If it is trained on any, it needs a template, and must stop at the token that closes an answer."""
        if not any(isinstance(x, list) for x in (*self._examples, *(self._validation_examples or ()))):
            return model
        tokens = Tokens(model)
        if template_of(model) is None:
            model = Pretrained(model.name, model.documents | {"chat_template.jinja": plain_template(tokens)})
        exchange = _corpus([[{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]], model)
        closing = [x for x in exchange.ids.values[exchange.counted][-1:].tolist() if x in tokens.control_ids]
        if set(closing) <= set(tokens.ends):
            return model
        generation = {**model.settings("generation_config.json").settings, "eos_token_id": tokens.ends + closing}
        return Pretrained(model.name, model.documents | {"generation_config.json": json.dumps(generation, indent=2)})


def as_begun(settings: Settings, checkpoint: PathLike | None) -> Settings:
    """For a resumed run. Its batches followed the epochs that were planned then, and stay if it is made longer."""
    file = open_checkpoint(checkpoint)
    with interpreting(file.path):
        epochs, batch_tokens = file.header["run"]["epochs"], file.header["identity"]["batch"]
        return replace(settings, epochs=settings.epochs or epochs, batch_tokens=settings.batch_tokens or batch_tokens)


def _corpus(examples: Sequence[Example], model: Pretrained) -> Corpus:
    tokens = Tokens(model)
    return corpus_of(examples, tokens, Chat(model, tokens))
