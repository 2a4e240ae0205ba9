"""`explain`, which every estimator of tables has."""

from typing import Any

from hotloop.errors import InputError, require_integer
from hotloop.tables.explaining.explainer import Explainer, prepared_background
from hotloop.tables.explaining.explanation import Explanation
from hotloop.tables.predictor import Predictor
from hotloop.tables.settings import SharedSettings, is_auto
from hotloop.tables.table import Table


class Explainable(SharedSettings):
    def explain(self, X: Any, *, background: Any = None, samples: int | str = "auto") -> Explanation:
        """Each column's contribution to each row's `predict`, or to a classifier's `predict_proba`, as Shapley values.

        The result has `values` (rows by columns, and by classes or outputs if there are several), `base_values`,
        `data`, `feature_names`, `output_names` and `to_shap()`. `values.sum(axis=1) + base_values` is the prediction.

        background: rows like those of X to compare with, of which at most 1,000 are taken. Their mean prediction is the
            baseline. By default, made-up rows that the model keeps, and that stand for the training table.
        samples: how many orders of the columns are tried, forwards and backwards. More are slower and more exact.
            "auto" is 8, and down to 2 on wider tables.
        """
        if not is_auto(samples):
            require_integer("samples", samples)
        table, predictor = self._table(X), self._predictor()
        try:
            compared = None if background is None else prepared_background(predictor, self._table(background))
        except InputError as error:
            raise InputError(f"In background: {error}") from None
        return Explainer(predictor, compared, None if is_auto(samples) else int(samples)).explain(table)

    def _table(self, X: Any) -> Table:
        raise NotImplementedError

    def _predictor(self) -> Predictor:
        raise NotImplementedError
