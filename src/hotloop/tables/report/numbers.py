"""The sections of a regressor's report, whose target is one column."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop import nn
from hotloop.errors import InputError
from hotloop.scoring.pieces import OutputPieces, Weights
from hotloop.scoring.report import charts
from hotloop.scoring.report import sections as common
from hotloop.scoring.report.markup import Markup, section, table
from hotloop.scoring.report.sections import Truth
from hotloop.tables.targets import Numbers

_COVERAGE = 0.9
_MOST_BANDS = 10
_LEAST_ROWS_OF_A_BAND = 10


def number_sections(target: Numbers, pieces: OutputPieces, tested: Truth, trained: Truth) -> list[Markup]:
    """The scores come first."""
    y, weights = tested
    outputs = np.concatenate(list(pieces))
    predicted = target.points(outputs)[:, 0]
    guess, words = _guess(target, *trained)
    scatter, histogram = charts.residuals(predicted, y), charts.error_histogram(y - predicted)
    sections = [
        common.scores(
            lambda x: target.metrics(x, y[:, None], weights), [outputs], len(y), guess, f"the training rows' {words}"
        ),
        section("Residuals", "A point for each test row, or for a sample of many.", Markup(scatter)),
        section("Spread of the residuals", "Of all test rows.", Markup(histogram)),
        _errors_by_quantile(target, outputs, predicted, y),
    ]
    if isinstance(target.loss, nn.Quantile):
        below = np.average(y[:, None] <= target.decode(outputs).reshape(len(y), -1), 0, weights)
        rows = [
            (f"{level:g}", f"{share:.4f}") for level, share in zip(np.ravel(target.loss.quantile), below, strict=True)
        ]
        note = "The share of the test rows at or below each predicted quantile."
        sections.append(section("Quantiles", note, table(("Quantile", "Share"), rows)))
    return sections


def _guess(target: Numbers, y: NDArray[Any], weights: Weights) -> tuple[NDArray[Any], str]:
    """The constant outputs that suit the loss, and what they are in words."""
    encoded = target.encode(y[:, None]).astype(np.float64)
    mean = np.average(encoded, 0, weights)

    def quantiles(levels: Any) -> NDArray[Any]:
        order = np.argsort(encoded[:, 0])
        below = np.cumsum(np.ones(len(y)) if weights is None else weights[order])
        return encoded[order[below.searchsorted(np.ravel(levels) * below[-1])], 0]

    if isinstance(target.loss, nn.Quantile):
        return quantiles(target.loss.quantile), "own quantiles"
    if isinstance(target.loss, nn.AbsoluteError | nn.Huber):
        return quantiles(0.5), "median"
    if isinstance(target.loss, nn.Tweedie):
        return np.log(mean), "mean"
    return mean, "mean of log(1 + y)" if target.is_log else "mean"


def _errors_by_quantile(target: Numbers, outputs: NDArray[Any], predicted: NDArray[Any], y: NDArray[Any]) -> Markup:
    errors = np.abs(y - predicted)
    median, high = np.quantile(errors, [0.5, 0.9])
    note = (
        "Means over the test rows, in order of their prediction. "
        f"Half of all absolute errors are within {_short(median)}, and nine in ten within {_short(high)}."
    )
    covered = None
    with suppress(InputError):  # too few rows were held out
        lower, upper = target.interval(outputs, _COVERAGE)
        covered = (lower <= y) & (y <= upper)
        note += f" The model's {_COVERAGE:.0%} intervals cover {covered.mean():.1%} of the rows."
    count = int(np.clip(len(y) // _LEAST_ROWS_OF_A_BAND, 1, _MOST_BANDS))
    rows = []
    for at, band in enumerate(np.array_split(np.argsort(predicted, kind="stable"), count)):
        figures = [_short(values[band].mean()) for values in (predicted, y, errors)]
        shares = [] if covered is None else [f"{covered[band].mean():.1%}"]
        rows.append((f"to {(at + 1) / count:.0%}", *figures, *shares))
    heads = ["Rows", "Predicted", "Actual", "Absolute error", *([] if covered is None else ["Covered"])]
    return section("Errors by quantile", note, table(heads, rows))


def _short(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e12 else f"{number:.4g}"
