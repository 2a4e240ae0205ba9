"""What `explain` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.errors import HotloopError


@dataclass(frozen=True, eq=False)
class Explanation:
    """The fields have the names and shapes of those of `shap.Explanation`.

    values: the contributions, as rows by columns, and by outputs if the prediction has several.
    base_values: the baseline, in the shape of the prediction.
    data: the cells that were explained, as rows by columns. Those of a column that the model ignores are NaN.
    output_names: None if there is one output.
    """

    values: NDArray[np.float64]
    base_values: NDArray[np.float64]
    data: NDArray[Any]
    feature_names: list[str]
    output_names: list[str] | None

    def to_shap(self) -> Any:
        """The same as a `shap.Explanation`, for shap's plots."""
        try:
            import shap
        except ImportError as error:
            raise HotloopError("to_shap needs the package shap. Install it with `pip install shap`.") from error
        return shap.Explanation(**vars(self))
