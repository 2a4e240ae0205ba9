"""The report's charts, as SVG. No text of the user's enters them."""

import io
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve, roc_curve

_BLUE, _ORANGE, _GREY = "#2563a8", "#d9731a", "#8a9099"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hotloop",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
}
_MOST_POINTS = 1_500

P = ParamSpec("P")


def _chart(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
    @wraps(draw)
    def svg(*arguments: P.args, **options: P.kwargs) -> str:
        with matplotlib.rc_context(_STYLE), io.StringIO() as stream:
            figure = Figure((5, 3.6), layout="constrained")
            draw(figure.subplots(), *arguments, **options)
            figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
            return "<svg" + stream.getvalue().partition("<svg")[2]

    return svg


@_chart
def learning_curves(
    axes: Axes, training: Sequence[float], validation: Sequence[float], kept_epoch: int, loss: str
) -> None:
    for name, losses, color in (("training", training, _BLUE), ("validation", validation, _ORANGE)):
        if losses:
            axes.plot(
                range(1, len(losses) + 1), losses, color=color, label=name, marker="." if len(losses) < 30 else ""
            )
    axes.axvline(kept_epoch, color=_GREY, linestyle=":", label=f"kept: epoch {kept_epoch}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel=loss)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)


@_chart
def roc(axes: Axes, truth: NDArray[np.bool_], scores: NDArray[Any], weights: NDArray[Any]) -> None:
    false, true, _ = roc_curve(truth, scores, sample_weight=weights)
    shown = _spaced(len(false))
    axes.plot(false[shown], true[shown], color=_BLUE, label="model")
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle="--", label="baseline")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(loc="lower right")


@_chart
def precision_recall(
    axes: Axes, truth: NDArray[np.bool_], scores: NDArray[Any], weights: NDArray[Any], chosen: tuple[float, float]
) -> None:
    """`chosen` is the recall and the precision of the model's own labels."""
    precision, recall, _ = precision_recall_curve(truth, scores, sample_weight=weights)
    shown = np.unique(np.r_[_spaced(len(recall) - 1), np.flatnonzero(np.diff(recall))[_spaced(len(set(recall)) - 1)]])
    axes.plot(recall[shown], precision[shown], color=_BLUE, label="model")
    axes.axhline(float(np.average(truth, weights=weights)), color=_GREY, linestyle="--", label="baseline")
    axes.plot(*chosen, "o", color=_ORANGE, label="as it decides", clip_on=False)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)


@_chart
def calibration(axes: Axes, predicted: NDArray[Any], observed: NDArray[Any], counts: NDArray[Any]) -> None:
    """For each band of rows: its mean probability, its share of hits, and its size."""
    top = 1.05 * max(predicted.max(), observed.max())
    axes.plot([0, top], [0, top], color=_GREY, linestyle="--", label="perfect")
    noise = 2 * np.sqrt(predicted * (1 - predicted) / counts)
    axes.errorbar(predicted, observed, noise, color=_BLUE, marker="o", markersize=4, elinewidth=0.8, label="model")
    axes.set(xlabel="predicted probability", ylabel="share of rows", xlim=(0, top), ylim=(0, top))
    axes.legend(loc="upper left")


@_chart
def residuals(axes: Axes, predicted: NDArray[Any], actual: NDArray[Any]) -> None:
    shown = _spaced(len(actual))
    axes.plot(predicted[shown], (actual - predicted)[shown], ".", color=_BLUE, alpha=0.4, markeredgewidth=0)
    axes.axhline(0, color=_GREY, linestyle="--")
    axes.set(xlabel="predicted", ylabel="actual minus predicted")


@_chart
def error_histogram(axes: Axes, errors: NDArray[Any]) -> None:
    axes.hist(errors, bins=40, color=_BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(5))  # more long numbers would run together
    axes.set(xlabel="actual minus predicted", ylabel="rows")


def _spaced(count: int) -> NDArray[np.intp]:
    return np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(np.intp)
