"""`explain`, which every estimator of tables has."""

from typing import Any

from hotloop.tables.predictor import Predictor
from hotloop.tables.settings import SharedSettings
from hotloop.tables.table import Table


class Explainable(SharedSettings):
    def _table(self, X: Any) -> Table:
        raise NotImplementedError

    def _predictor(self) -> Predictor:
        raise NotImplementedError
