"""What a classifier and a regressor each add to an estimator, be it one network or an ensemble."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.data.arrays import to_host
from hotloop.data.splits import sample_of_rows
from hotloop.errors import InputError, require_choice
from hotloop.messages import listed
from hotloop.nn.losses import LOSSES
from hotloop.scoring.classes import Classes
from hotloop.storage.atomic import PathLike
from hotloop.storage.model_file import ModelFile
from hotloop.tables.columns.scaling import Scaler
from hotloop.tables.estimator import TableEstimator
from hotloop.tables.few_rows.in_float64 import in_float64
from hotloop.tables.fitted import Fitted
from hotloop.tables.settings import require_flag, scorer_of
from hotloop.tables.targets import LabelSets, Numbers, Target
from hotloop.tables.targets.decisions import Decision, Judged, calibration, rarer_class
from hotloop.tables.training_rows import Part, TrainingRows

REGRESSION_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
_ROWS_OF_A_LOOK = (16, 240)  # of those trained on, for a second class among the predictions. The first mostly do
_ROWS_TO_LOOK_AMONG = 1 << 16
_ROWS_TO_BALANCE = 100_000


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(TableEstimator):
    class_weight: str | Mapping[Any, float] | None = None
    pos_label: Any = None
    threshold: Any = None
    calibrate: bool = False

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each row's probability of each of `classes_`."""
        return self._each_piece(self._labels.probabilities, X)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    @property
    def pos_label_(self) -> Any:
        """Of two classes, the positive one."""
        target = self._labels
        if isinstance(target, LabelSets) or target.outputs > 1:
            raise AttributeError("Only a model of two classes has a pos_label_.")
        return target.labels[target.positive]

    @property
    def threshold_(self) -> Any:
        """The probability from which the positive class is predicted. With several labels a row, an array of them."""
        target = self._labels
        if isinstance(target, LabelSets):
            return np.array(target.thresholds)
        if target.outputs > 1:
            raise AttributeError("A model of over two classes has no threshold_.")
        return target.threshold or 0.5

    @property
    def _labels(self) -> Classes | LabelSets:
        return cast(Classes | LabelSets, self.fitted_.target)

    @property
    def _decision(self) -> Decision:
        return Decision.of(self.pos_label, self.threshold)

    def _needs_held_out_rows(self) -> list[str]:
        require_flag("calibrate", self.calibrate)
        own = {"threshold": self._decision.tuning, "calibrate": self.calibrate}
        return super()._needs_held_out_rows() + [name for name, is_set in own.items() if is_set]

    @classmethod
    def _target_type_of(cls, y: Any) -> type[Target]:
        return LabelSets if LabelSets.suits(y) else Classes

    @classmethod
    def _target_type_in(cls, file: ModelFile) -> type[Target]:
        return LabelSets if "thresholds" in file.header["target"] else Classes

    def _target_for(self, given: Any, y: NDArray[Any], earlier: Target | None, classes: Any) -> Target:
        if earlier is not None:
            target = cast(Classes | LabelSets, earlier)
        elif y.ndim == 2:
            target = LabelSets.learn(given)
        else:
            target = rarer_class(Classes.learn(y if classes is None else Classes.read(classes)), y)
        if isinstance(target, LabelSets) and self.class_weight is not None:
            raise InputError("Class weights are for one label a row. Set a threshold, or weights for the rows.")
        return self._decision.applied(target)

    def _check_held_out(self, target: Target, y: NDArray[Any], weights: Any) -> None:
        self._decision.check(cast(Classes | LabelSets, target), y, weights)
        if self._decision.tuning and (scorer := scorer_of(self)) and scorer.goes_by_labels(target, y, weights):
            raise InputError(
                f"scoring={self.scoring!r} would judge each epoch by its labels before the threshold is tuned. Leave "
                "it out, or give one that goes by probabilities, such as 'average_precision'."
            )

    def _finish(self, rows: TrainingRows, judged: Judged | None) -> Judged | None:
        if judged is not None:
            if self.calibrate:
                factors, offsets = calibration(self._labels, judged)
                self.fitted_ = self.fitted_.rescaled(factors, offsets)
                judged = judged._replace(outputs=judged.outputs * factors + offsets)
            self.fitted_ = replace(self.fitted_, target=self._decision.tuned(self._labels, judged))
        self._warn_of_one_class(rows, judged)
        return judged

    def _warn_of_one_class(self, rows: TrainingRows, judged: Judged | None) -> None:
        target = self._labels
        seen = []
        for outputs in chain([] if judged is None else [judged.outputs], self._outputs_for_all_classes(rows.training)):
            seen.append(target.decode(outputs))
            if (seen[-1] != seen[0][0]).any():
                return
        each = np.concatenate(seen)
        labels = listed((each[:1] if isinstance(target, Classes) else target.labels[each[0] > 0]).tolist())
        remedy = "balanced class weights" if each.ndim == 1 and target.outputs > 1 else "a tuned threshold"
        warnings.warn(
            f"The model predicts {labels or 'no label'} for all {len(each):,} rows that it was tried on. Its "
            f"probabilities may still rank them well. To get other labels too, ask for {remedy}, or train longer.",
            stacklevel=1,
        )

    def _outputs_for_all_classes(self, part: Part) -> Iterator[NDArray[np.float64]]:
        """For a few rows, of each class in turn. The host computes them, so that a GPU compiles nothing for them."""
        rows = np.random.default_rng(0).permutation(sample_of_rows(len(part.y), _ROWS_TO_LOOK_AMONG))
        classes = part.y[rows] if part.y.ndim == 1 else part.y[rows].any(axis=1)
        order = np.argsort(classes, kind="stable")
        places_in_class = np.arange(len(order)) - classes[order].searchsorted(classes[order])
        in_turn = rows[order[np.argsort(places_in_class, kind="stable")]]
        networks = [in_float64(network, weights) for network, weights in self.fitted_.networks()]
        for look in filter(len, np.split(in_turn, np.cumsum(_ROWS_OF_A_LOOK))[:-1]):
            yield np.tensordot(self.fitted_.shares, [outputs(to_host(part.X[look])) for outputs in networks], 1)

    def _describe(self, fitted: Fitted) -> None:
        target = self._labels  # with several labels a row, scikit-learn has the numbers of y's columns
        self.classes_ = target.labels if isinstance(target, Classes) else np.arange(target.outputs)
        super()._describe(fitted)


@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(TableEstimator):
    loss: str = "squared_error"
    quantile: float | Sequence[float] | None = None
    power: float | None = None
    log_target: bool = False

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The lower and the upper ends of an interval for each row's y, from the errors on the held-out rows.

        coverage: the share of rows like those whose y lies within. As many lie below as above.
        """
        target = self._numbers
        target.error_bounds(coverage)
        ends = self._each_piece(lambda outputs: np.stack(target.interval(outputs, coverage), axis=-1), X)
        return ends[..., 0], ends[..., 1]

    def export(self, path: PathLike, coverage: float | None = None) -> str:
        """Writes the model as ONNX, with its preparation inside, and returns a line that says what it wrote.

        coverage: adds the outputs `lower` and `upper`, as `predict_interval` gives them.
        """
        from hotloop.tables.exporting import export_estimator  # onnx is slow to import

        return export_estimator(self.fitted_, path, coverage)

    @property
    def _numbers(self) -> Numbers:
        return cast(Numbers, self.fitted_.target)

    def unlearned_target(self) -> Numbers:
        require_choice("loss", self.loss, REGRESSION_LOSSES)
        require_flag("log_target", self.log_target)
        loss = LOSSES[self.loss]
        for name, owner in {"quantile": "quantile", "power": "tweedie"}.items():
            if (value := getattr(self, name)) is not None:
                if self.loss != owner:
                    raise InputError(f"{name} goes with the loss {owner!r}, and the loss is {self.loss!r}.")
                loss = type(loss)(value)  # type: ignore[call-arg]
        if self.log_target and isinstance(loss, nn.Tweedie):
            raise InputError(f"The loss {self.loss!r} works on a scale of logarithms already, and takes no log target.")
        return Numbers(Scaler.unlearned(), loss, bool(self.log_target))

    @classmethod
    def _target_type_of(cls, y: Any) -> type[Target]:
        return Numbers

    @classmethod
    def _target_type_in(cls, file: ModelFile) -> type[Target]:
        return Numbers

    def _target_for(self, given: Any, y: NDArray[Any], earlier: Target | None, classes: Any) -> Target:
        target = self.unlearned_target()
        if not isinstance(earlier, Numbers):
            return target
        if (earlier.loss, earlier.is_log) != (target.loss, target.is_log):
            raise InputError("To go on training, loss, quantile, power and log_target must stay as they were.")
        return replace(earlier, intervals=None)

    def _finish(self, rows: TrainingRows, judged: Judged | None) -> Judged | None:
        if isinstance(self._numbers.loss, nn.Tweedie) and not getattr(self, "warm_start", False):
            offsets = self._shortfall(rows)
            self.fitted_ = self.fitted_.rescaled(np.ones_like(offsets), offsets)
            judged = judged and judged._replace(outputs=judged.outputs + offsets)
        if judged is not None:
            counted = slice(None) if judged.weights is None else judged.weights > 0
            disagreement = None if judged.disagreement is None else judged.disagreement[counted]
            target = self._numbers.with_intervals(judged.outputs[counted], judged.y[counted], disagreement)
            self.fitted_ = replace(self.fitted_, target=target)
        return judged

    def _shortfall(self, rows: TrainingRows) -> NDArray[np.float64]:
        """The logarithm of the training rows' mean over that of their predictions.

        Dropout, and the averaging of weights and of members, each leave a mean under `exp` some percent too low.
        """
        X, y, weights = rows.training
        chosen = sample_of_rows(len(y), _ROWS_TO_BALANCE)
        pieces = self._predictor().pieces_of(X[chosen], exactly=False)
        own = np.ones(len(y), np.float32) if weights is None else weights[:, 0]
        if not own[chosen].any():
            return np.zeros(y.shape[1])
        predicted = np.average(np.exp(np.concatenate(list(pieces)), dtype=np.float64), axis=0, weights=own[chosen])
        return np.log(np.einsum("i,ij->j", own, y, dtype=np.float64) / own.sum(dtype=np.float64) / predicted)
