"""What the classifier and the regressor share: fitting, running, saving and pickling."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.exceptions
from numpy.typing import NDArray

from hotloop.data import arrays
from hotloop.data.frames import read_features, to_host
from hotloop.data.scaling import Scaler, Selection
from hotloop.data.splits import split_rows
from hotloop.errors import DivergedError, InputError
from hotloop.models.fitted import Fitted, History, restore_fitted
from hotloop.models.settings import Settings
from hotloop.models.stopping import Stopping
from hotloop.models.targets import Classes, Numbers, Target
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import ModelFile, interpreting, write_model
from hotloop.training.saving import check_weights
from hotloop.training.trainer import Trainer


class NotFittedError(InputError, sklearn.exceptions.NotFittedError):
    """An estimator was used before `fit`."""


def _rows(array: Any, rows: Selection) -> Any:
    return array if array is None or rows is None else array[rows]


class Perceptron(Settings):
    """`_fitted` is the model, and is replaced only by a fit that succeeds. `_running` is a copy of it on a device."""

    _kind: ClassVar[str]
    _target_type: ClassVar[type[Target]]
    _fitted: Fitted | None = None
    _running: tuple[dict[str, Any], Trainer] | None = None  # with the placement that it was asked for

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains from new weights or, with `warm_start`, from the fitted ones and with the fitted standardization."""
        self._check_settings()
        earlier = self._fitted if self.warm_start else None
        features, names = self._features(X) if earlier else read_features(X)
        y = self._targets(y, features)
        weights = None if sample_weight is None else arrays.as_weights(to_host(sample_weight), features)
        seed = earlier.seed if earlier else self._seed()

        target: Target
        if self._target_type is Classes:
            target = earlier.target if earlier else Classes.learn(y)
            encoded: NDArray[Any] = target.encode(y)
            kept, held = self._split(len(y), seed, weights, classes=encoded)
        else:
            kept, held = self._split(len(y), seed, weights, classes=None)
            target = earlier.target if earlier else Numbers.learn(y, kept, _rows(weights, kept))
            encoded = target.encode(y)
        inputs = earlier.inputs if earlier else Scaler.learn(features, "X", kept, _rows(weights, kept))
        training = inputs.apply(features, "X", kept)
        validation = None if held is None else inputs.apply(features, "X", held)

        trainer = self._trainer_to_fit(target, len(training), seed, earlier)
        watch = None
        if validation is not None:
            watch = _validation_loss(trainer, target, validation, encoded[held], _rows(weights, held))
        stopping = Stopping(trainer, self.n_iter_no_change, self.tol, watch)
        epochs = trainer.fit(
            training,
            _rows(encoded, kept),
            self._epochs(len(training)),
            sample_weight=_rows(weights, kept),
            shuffle=bool(self.shuffle),
            verbose=self.verbose,
            on_epoch=stopping,
        )
        stopping.restore_best()
        learned = trainer.parameters()
        if not all(np.isfinite(array).all() for array in learned.values()):
            raise DivergedError("The weights stopped being finite in the last step. Lower the learning rate.")
        if self.verbose and stopping.kept_epoch and watch:
            loss = stopping.validation_losses[stopping.kept_epoch - 1]
            print(f"kept epoch {stopping.kept_epoch}, with a validation loss of {loss:.4f}", file=sys.stderr)

        past = earlier.history if earlier else History([], [], 0)
        history = History(
            past.losses + [epoch.loss for epoch in epochs],
            past.validation_losses + stopping.validation_losses,
            len(past.losses) + stopping.kept_epoch,
        )
        names, layout = (earlier.names, earlier.layout) if earlier else (names, None)
        self._adopt(Fitted(trainer.model, learned, inputs, names, target, trainer.batch_size, seed, history, layout))
        self._running = self._placement(), trainer
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """A label or a number for each row, as a NumPy array."""
        return self._model().target.decode(self._outputs(X))

    def evaluate(self, X: Any, y: Any) -> dict[str, float]:
        """A classifier's `accuracy`, `log_loss` and `auc`, or a regressor's `r2`, `rmse` and `mae`."""
        outputs = self._outputs(X)
        return self._model().target.metrics(outputs, self._targets(y, outputs))

    def save(self, path: PathLike) -> None:
        """Writes the model to one file, which `hl.load` opens on any device."""
        header, tensors = self._model().saved()
        write_model(path, self._kind, header | {"settings": self._saved_settings()}, tensors)

    @classmethod
    def _from_file(cls, file: ModelFile, placement: Mapping[str, Any], given: Mapping[str, Any]) -> Self:
        if given:
            raise InputError(f"{file.path} holds an {cls.__name__}, which takes no {' or '.join(given)}.")
        with interpreting(file.path):
            settings = file.header["settings"]
            estimator = cls(**settings | {"hidden_layer_sizes": tuple(settings["hidden_layer_sizes"])}, **placement)
            estimator._adopt(restore_fitted(file, cls._target_type))
        estimator._trainer()
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_running"}

    def _model(self) -> Fitted:
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _adopt(self, fitted: Fitted) -> None:
        self._fitted, history = fitted, fitted.history
        self.n_features_in_ = fitted.width
        self.loss_curve_, self.validation_loss_curve_ = list(history.losses), list(history.validation_losses)
        self.loss_, self.n_iter_, self.kept_epoch_ = history.losses[-1], len(history.losses), history.kept_epoch
        self.__dict__.pop("feature_names_in_", None)
        if fitted.names is not None:
            self.feature_names_in_ = np.array(fitted.names, object)
        if isinstance(fitted.target, Classes):
            self.classes_ = fitted.target.labels

    def _features(self, X: Any) -> tuple[Any, tuple[str, ...] | None]:
        fitted = self._model()
        features, names = read_features(X, fitted.names)
        if features.shape[1] != fitted.width:
            raise InputError(
                f"X has {features.shape[1]} features, but {type(self).__name__} is expecting {fitted.width} features "
                "as input."
            )
        return features, names

    def _targets(self, y: Any, features: Any) -> NDArray[Any]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        targets = self._target_type.read(y)
        arrays.require_same_rows(features, targets, "y")
        if len(targets) == 0:
            raise InputError("X and y have no rows.")
        return targets

    def _split(self, count: int, seed: int, weights: Any, classes: Any) -> tuple[Selection, Selection]:
        """The rows to train on, and those to validate on if there are any."""
        if not self._stops_early(count):
            return None, None
        kept, held = split_rows(count, self.validation_fraction, seed, classes)
        if len(held) and (weights is None or (weights[kept].any() and weights[held].any())):
            return kept, held
        if self.early_stopping == "auto":
            return None, None
        raise InputError(
            f"A validation_fraction of {self.validation_fraction} of these {count:,} rows leaves none "
            f"{'' if weights is None else 'with weight '}to validate on. Raise it, or set early_stopping=False."
        )

    def _trainer_to_fit(self, target: Target, rows: int, seed: int, earlier: Fitted | None) -> Trainer:
        """A warm start with unchanged settings goes on with the same trainer, and so with its optimizer's state."""
        network, batch_size = self._network(target.outputs), self._batch_size(rows)
        optimizer = self._optimizer(target.penalty_factor / min(batch_size, rows))
        placement, last = self._running or (None, None)
        self._running = None  # training changes it, and may fail
        wanted = (self._placement(), network, optimizer, batch_size)
        if earlier and last and (placement, last.model, last.optimizer, last.batch_size) == wanted:
            return last
        trainer = Trainer(network, target.loss, optimizer, batch_size=batch_size, seed=seed, **self._placement())
        if earlier:
            try:
                check_weights(network, earlier.width, earlier.weights)
            except InputError:
                raise InputError("warm_start needs the hidden_layer_sizes that the model was fitted with.") from None
            trainer.set_parameters(earlier.weights)
        return trainer

    def _trainer(self) -> Trainer:
        """The fitted model on the device that the parameters name now."""
        fitted, placement = self._model(), self._placement()
        if self._running is None or self._running[0] != placement:
            trainer = Trainer(fitted.network, fitted.target.loss, batch_size=fitted.batch_size, seed=0, **placement)
            trainer.set_parameters(fitted.weights)
            self._running = placement, trainer.build(fitted.width)
        return self._running[1]

    def _outputs(self, X: Any) -> NDArray[np.float32]:
        features, _ = self._features(X)
        return to_host(self._trainer().predict(self._model().inputs.apply(features, "X")))


def _validation_loss(
    trainer: Trainer, target: Target, X: Any, encoded: NDArray[Any], weights: NDArray[Any] | None
) -> Callable[[], float]:
    X = trainer._backend.adopt(X)  # uploaded once for all epochs

    def loss() -> float:
        losses = target.row_losses(to_host(trainer.predict(X)), encoded)
        return float(np.average(losses, weights=None if weights is None else weights[:, 0]))

    return loss
