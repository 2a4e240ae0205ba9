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
from sklearn.metrics import roc_curve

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
def roc(axes: Axes, truth: NDArray[np.bool_], scores: NDArray[Any]) -> None:
    false, true, _ = roc_curve(truth, scores)
    shown = _spaced(len(false))
    axes.plot(false[shown], true[shown], color=_BLUE, label="model")
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle="--", label="baseline")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(loc="lower right")


@_chart
def residuals(axes: Axes, predicted: NDArray[Any], actual: NDArray[Any]) -> None:
    shown = _spaced(len(actual))
    axes.plot(predicted[shown], (actual - predicted)[shown], ".", color=_BLUE, alpha=0.4, markeredgewidth=0)
    axes.axhline(0, color=_GREY, linestyle="--")
    axes.set(xlabel="predicted", ylabel="actual minus predicted")


@_chart
def error_histogram(axes: Axes, errors: NDArray[Any]) -> None:
    axes.hist(errors, bins=40, color=_BLUE)
    axes.set(xlabel="actual minus predicted", ylabel="rows")


def _spaced(count: int) -> NDArray[np.intp]:
    return np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(np.intp)
