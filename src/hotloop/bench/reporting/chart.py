"""A result as a picture: a panel for each workload and precision, and a bar for each engine."""

from pathlib import Path
from typing import Any

from hotloop.bench.reporting.tables import absent_peers, by_row, lead, step_time
from hotloop.bench.results import Cell, Result, device_name
from hotloop.errors import FileError, InputError

_COLOURS = {"hotloop": "#d95f02", "torch-eager": "#c3c9d1"}
_PEER_COLOUR = "#5b7ea6"
_FORMATS = (".png", ".svg", ".pdf")


def draw(result: Result, path: Path) -> None:
    if path.suffix not in _FORMATS:
        raise InputError(f"A chart's name must end in one of {', '.join(_FORMATS)}, got {path.name}.")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError("A chart needs matplotlib, which the extra `bench` has.") from None
    rows = by_row(result)
    names, precisions = (list(dict.fromkeys(part)) for part in zip(*rows, strict=True))
    height = len(names) * (0.9 + 0.22 * max(map(len, rows.values())))
    figure = Figure(figsize=(3 + 4 * len(precisions), 0.7 + height), layout="constrained")
    panels = figure.subplots(len(names), len(precisions), squeeze=False, sharex="row")
    for (name, precision), cells in rows.items():
        title = f"{name}, {precision}"
        if found := lead(cells):
            title += f": {found[0]:.2f}x the fastest peer"
            if absent := absent_peers(result, name, cells):
                title += f"\nwithout {', '.join(absent)}"
        _panel(panels[names.index(name), precisions.index(precision)], title, cells, result["workloads"][name]["batch"])
    figure.suptitle(
        f"Samples a second on {device_name(result)}\nLonger is faster. Median, with the slowest and fastest pass.",
        fontsize=11,
    )
    try:
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from error


def _panel(axes: Any, title: str, cells: dict[str, Cell], batch: int) -> None:
    from matplotlib.ticker import EngFormatter

    short = EngFormatter(sep="")
    for place, (engine, cell) in enumerate(cells.items()):
        label, end = step_time(cell), 0.0
        if cell["status"] == "ok":
            rate, end, slowest = (1e6 * batch / cell[key] for key in ("step_us", "min_us", "max_us"))
            colour = _COLOURS.get(engine, _PEER_COLOUR)
            spread = [[rate - slowest], [end - rate]]
            axes.barh(place, rate, 0.7, xerr=spread, color=colour, error_kw={"capsize": 2, "linewidth": 0.8})
            label = short(float(f"{rate:.3g}"))
        axes.annotate(label, (end, place), (4, 0), textcoords="offset points", va="center", fontsize=8)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_yticks(range(len(cells)), list(cells))
    axes.set_ylim(len(cells) - 0.5, -0.5)
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter(short)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
