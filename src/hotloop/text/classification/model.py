"""A classifier of texts as the commands use it: without scikit-learn's interface, whose import takes a second."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.backends import expect_device
from hotloop.data.deferred import deferred
from hotloop.distributed import world
from hotloop.engine.trainer import Trainer
from hotloop.engine.training.best_epoch import unchanged_by_failure
from hotloop.engine.training.checkpoint import planned_epochs, run_seed
from hotloop.engine.training.progress import Epoch, report
from hotloop.errors import InputError, require_integer, require_number
from hotloop.scoring.classes import Classes
from hotloop.storage.atomic import PathLike, require_writable
from hotloop.storage.model_file import ModelFile, interpreting
from hotloop.text.classification.examples import Examples, Labelled, as_labelled, as_texts, held_apart, tokenized
from hotloop.text.classification.fitted import Columns, Fitted, read_parts
from hotloop.text.classification.recipe import LOSS, Recipe, recipe_for
from hotloop.text.classification.start import Start, as_published, for_classes
from hotloop.text.model import NotFittedError, TextModel
from hotloop.text.pretrained import tuning
from hotloop.text.pretrained.architecture import Classifier
from hotloop.text.pretrained.tokenizer import warn_of_cuts
from hotloop.text.training import train

KIND = "text-classifier"


@dataclass(eq=False, repr=False, kw_only=True)
class ClassifierModel(TextModel):
    """`hl.TextClassifier` explains the fields."""

    pretrained: PathLike
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    max_length: int | None = None
    lora: int | None = None
    validation_fraction: float | None = None
    warm_start: bool = False
    random_state: int | np.random.RandomState | None = None
    verbose: bool = False
    device: str = "auto"
    precision: str = "auto"
    deterministic: bool = False

    _not_fitted: ClassVar[type[NotFittedError]] = NotFittedError
    _fitted = None  # from `fit` or from a file
    _published = None  # before that, a published classifier, with the settings by which it was opened

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        validation: tuple[Any, ...] | None = None,
        on_epoch: Callable[[Epoch], object] | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        max_seconds: float | None = None,
        target_loss: float | None = None,
    ) -> Self:
        """Trains from the pretrained weights, and returns this classifier.

        y: a label of any type for each text.
        sample_weight: a weight of at least 0 for each text.
        validation: held-out `(X, y)` or `(X, y, sample_weight)`, in place of a share of X.
        on_epoch, checkpoint, max_seconds, target_loss: as for `Trainer.fit`. `on_epoch` may call `predict`.
        resume: goes on with the run in `checkpoint`. Give the same settings and data as the first time.
        """
        self._check_settings()
        if checkpoint is not None:
            require_writable(checkpoint)
        epochs = self.epochs or (planned_epochs(checkpoint) if resume else None)
        seed = self._seed_of_run(checkpoint, resume)
        expect_device(self.device)
        given = as_labelled(X, y, sample_weight)
        start, limit = self._start(given.labels)
        training, held_out = self._examples(given, validation, start, limit, seed)
        trainer, recipe = self._trainer(start, training, epochs, seed)

        counts = {"texts": len(training.y), "validation_texts": len(held_out.y) if held_out else 0}
        rate = recipe.optimizer.learning_rate
        chosen = {"epochs": recipe.epochs, "batch_size": recipe.batch_size, "learning_rate": rate}
        chosen |= tuning.described(limit, self.lora)
        if self.verbose:
            place = f"on {trainer.device} in {trainer.precision}"
            report(f"{counts['texts']:,} texts to train on and {counts['validation_texts']:,} to validate on, {place}")
            report("  ".join(f"{name} {value:g}" for name, value in chosen.items()))
        run: dict[str, Any] = {
            "checkpoint": checkpoint,
            "resume": resume,
            "max_seconds": max_seconds,
            "target_loss": target_loss,
        }
        options = {"sample_weight": training.weights, "validation": held_out, "verbose": self.verbose, **run}
        fit = partial(trainer.fit, training.X, training.y, recipe.epochs, on_epoch=on_epoch, **options)
        with unchanged_by_failure(self):
            columns = self._fitted.columns if self._fitted and self.warm_start else None
            self._fitted = Fitted(start.pretrained, start.classes, limit, trainer, self._where(), columns)
            self.summary_: dict[str, Any] = {**counts, "settings": chosen}
            self.summary_ |= train(trainer, fit)
            if self.lora:
                self._fitted = self._fitted.placed(self._where())
        self._published = None
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """A label for each text, as a NumPy array."""
        return self._each_piece(Classes.decode, X)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each text's probability of each of `classes_`."""
        return self._each_piece(Classes.probabilities, X)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def evaluate(self, X: Any, y: Any) -> dict[str, float]:
        """The `accuracy`, `log_loss` and `auc`. With over two classes, `auc` is the mean of each against the rest."""
        texts, labels, _ = as_labelled(X, y)
        fitted = self.fitted_
        return fitted.classes.metrics(list(fitted.outputs([texts])), labels)

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a folder that Transformers opens with `AutoModelForSequenceClassification`. Labels become text."""
        self.fitted_.write_folder(folder)

    def export(self, path: PathLike) -> str:
        """Writes the model as ONNX, and returns a line that says what it wrote.

        path: `NAME.onnx`, beside which `NAME-tokenizer.json` is written.
        """
        from hotloop.text.classification.exporting import export_classifier  # onnx is slow to import

        return export_classifier(self.fitted_, path)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels: sorted after `fit`, and in its own order for a published classifier."""
        return self.fitted_.classes.labels

    @property
    def fitted_(self) -> Fitted:
        """All that `fit` has learned, on the device that is named now. Its fields may change in a later release."""
        if self._fitted is None:
            return self._as_published()
        if self._fitted.placement != self._where():
            self._fitted = self._fitted.placed(self._where())
        return self._fitted

    @fitted_.setter
    def fitted_(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def _check_settings(self) -> None:
        counts = {name: getattr(self, name) for name in ("epochs", "batch_size", "max_length", "lora")}
        tuning.check_settings(self.learning_rate, **counts)
        if self.validation_fraction is not None:
            require_number("validation_fraction", self.validation_fraction, below=1)
        if not isinstance(self.random_state, np.random.RandomState | None):
            require_integer("random_state", self.random_state, least=0)

    def _seed_of_run(self, checkpoint: PathLike | None, resume: bool) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        if isinstance(self.random_state, np.random.RandomState) and not resume:
            return world().broadcast_object(int(self.random_state.randint(2**31 - 1)))
        return run_seed(None, checkpoint, resume)

    def _where(self) -> dict[str, Any]:
        return {"device": self.device, "precision": self.precision, "deterministic": bool(self.deterministic)}

    def _start(self, labels: NDArray[Any]) -> tuple[Start, int]:
        """Also the most tokens in a text."""
        if self.warm_start and (earlier := self._fitted):
            start = Start(earlier.pretrained, earlier.classes, deferred(earlier.parameters()))
        else:
            start = for_classes(self.pretrained, Classes.learn(labels))
        return start, start.pretrained.length_limit(self.max_length)

    def _examples(
        self, given: Labelled, validation: Any, start: Start, limit: int, seed: int
    ) -> tuple[Examples, Examples | None]:
        """Those to train on, and any to validate on."""
        encoded = partial(tokenized, classes=start.classes, tokenizer=start.pretrained.tokenizer, limit=limit)
        training, cut = encoded(given)
        if validation is None:
            warn_of_cuts(cut, len(training.y), limit)
            return held_apart(training, self.validation_fraction, seed)
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise InputError("validation must be (X, y) or (X, y, sample_weight).")
        try:
            held_out, also_cut = encoded(as_labelled(*validation))
        except InputError as error:
            raise InputError(f"In validation: {error}") from None
        warn_of_cuts(cut + also_cut, len(training.y) + len(held_out.y), limit)
        return training, held_out

    def _trainer(self, start: Start, training: Examples, epochs: int | None, seed: int) -> tuple[Trainer, Recipe]:
        architecture = start.pretrained.architecture
        recipe = recipe_for(
            architecture,
            training.X[0],
            epochs=epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            lora=self.lora,
            has_new_head=start.has_new_head,
        )
        layer = Classifier(tuning.adapted(architecture.body, self.lora), architecture.head, len(start.classes.labels))
        trainer = Trainer(layer, LOSS, recipe.optimizer, batch_tokens=recipe.batch_tokens, seed=seed, **self._where())
        trainer.set_parameters(start.weights)
        return trainer, recipe

    def _as_published(self) -> Fitted:
        settings = self.pretrained, self.max_length, self._where()
        if self._published is None or self._published[0] != settings:
            self._check_settings()
            start = as_published(self.pretrained, self._not_fitted)
            limit = start.pretrained.length_limit(self.max_length)
            self._published = (
                settings,
                Fitted.place(start.pretrained, start.classes, limit, start.weights, self._where()),
            )
        return self._published[1]

    def _each_piece(self, work: Callable[[Classes, NDArray[Any]], NDArray[Any]], X: Any) -> NDArray[Any]:
        """What `work` makes of the outputs, for all texts."""
        texts, fitted = as_texts(X), self.fitted_
        pieces = fitted.outputs([texts]) if texts else [np.empty((0, fitted.classes.outputs))]
        return np.concatenate([work(fitted.classes, outputs) for outputs in pieces])

    def _has_weights(self) -> bool:
        return self._fitted is not None

    def _as_file(self) -> ModelFile:
        header, tensors = (self._fitted or self._as_published()).saved()
        settings = {x.name: getattr(self, x.name) for x in fields(self) if x.name not in ("verbose", *self._where())}
        settings["pretrained"] = os.fspath(self.pretrained)
        settings["random_state"] = self.random_state if isinstance(self.random_state, Integral) else None
        header |= {"settings": settings, "summary": getattr(self, "summary_", {})}
        return ModelFile("The pickle", KIND, header, tensors)

    @classmethod
    def _read(cls, file: ModelFile, placement: Mapping[str, Any]) -> Self:
        header = file.header
        with interpreting(file.path):
            classifier = cls(**header["settings"], **placement)
            classifier.summary_ = dict(header["summary"])
            columns = header["columns"] and Columns(**{key: str(name) for key, name in header["columns"].items()})
            parts = read_parts(file)
        classifier._fitted = replace(Fitted.place(*parts, classifier._where()), columns=columns or None)
        return classifier
