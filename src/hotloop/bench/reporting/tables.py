"""A result as Markdown tables, which also read well in a terminal."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from hotloop.bench.measuring.verdict import movement
from hotloop.bench.results import STATUS_WORDS, Cell, Result, key_of

NOTHING = "-"
_FIRST_TUNED_PEERS = ("torch-tuned", "jax", "tensorflow")  # for a result that does not name its own


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]], words: int = 3) -> str:
    """The first `words` columns are set left and the others right. A column with nothing in it is left out."""
    lines = [header, *([text.replace("|", "\\|") for text in row] for row in rows)]
    columns = []
    for position, column in enumerate(zip(*lines, strict=True)):
        if any(text != NOTHING for text in column[1:]):
            width = max(3, *map(len, column))
            texts = [text.ljust(width) if position < words else text.rjust(width) for text in column]
            columns.append([texts[0], "-" * (width - 1) + ("-" if position < words else ":"), *texts[1:]])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def by_row(result: Result) -> dict[tuple[str, str], dict[str, Cell]]:
    """Each workload and precision's cells, by engine."""
    rows: dict[tuple[str, str], dict[str, Cell]] = {}
    for cell in result["cells"]:
        rows.setdefault((cell["workload"], cell["precision"]), {})[cell["engine"]] = cell
    return rows


def lead(cells: dict[str, Cell]) -> tuple[float, Cell] | None:
    """The fastest peer's step time over hotloop's, and that peer. At least one peer must have run fully tuned."""
    measured = {engine: cell for engine, cell in cells.items() if cell["status"] == "ok"}
    own = measured.pop("hotloop", None)
    if own is None or all(engine == "torch-eager" or cell.get("note") for engine, cell in measured.items()):
        return None
    fastest = min(measured.values(), key=lambda cell: cell["step_us"])
    return fastest["step_us"] / own["step_us"], fastest


def absent_peers(result: Result, workload: str, cells: dict[str, Cell]) -> list[str]:
    """The tuned peers that a lead is not taken over: they were not asked for, could not run, or did not count."""
    peers = result["workloads"][workload].get("tuned_peers", _FIRST_TUNED_PEERS)
    return [peer for peer in peers if peer not in cells or cells[peer]["status"] != "ok"]


def overlap(one: Cell, other: Cell) -> bool:
    return one["min_us"] <= other["max_us"] and other["min_us"] <= one["max_us"]


def step_time(cell: Cell) -> str:
    if cell["status"] != "ok":
        return STATUS_WORDS.get(cell["status"]) or cell["status"]
    form = ",.1f" if cell["step_us"] < 100 else ",.0f"
    return f"{cell['step_us']:{form}} ({cell['min_us']:{form}} to {cell['max_us']:{form}})"


def sections(result: Result, details: bool = True) -> dict[str, str]:
    """Each table that the result has rows for, under its title. The manual does without the details."""
    tables = {
        "Microseconds a step: median (minimum to maximum)": _times(result),
        "Cells that do not count": _absences(result),
        "Quality: median (minimum to maximum) over seeds": _quality(result),
        "Seconds from process start to the first step": _first_steps(result),
        "`MLPClassifier` on synthetic host rows": _estimator(result),
        "The default translator: median (minimum to maximum) over seeds": _translation(result),
    }
    if contest := result.get("contest"):
        title = f"{contest['work']}, with {contest['model']}. Seconds: median (minimum to maximum)"
        tables[title] = _contest(contest)
    if details:
        tables["What was tried"] = markdown(["Engine", "How it runs"], result.get("engines", {}).items())
        tables["bf16 over fp32"] = _sweep(result)
        tables["Rates, start-up, memory and energy"] = _details(result)
        tables["Same-work check: relative error against float64"] = _errors(result)
    if details or result["cells"]:
        tables["Workloads"] = _workloads(result)
    return {title: table for title, table in tables.items() if table}


def _times(result: Result) -> str:
    engines = list(dict.fromkeys(cell["engine"] for cell in result["cells"]))
    rows = []
    for key, cells in by_row(result).items():
        verdict = NOTHING
        if found := lead(cells):
            ratio, peer = found
            word = "faster than" if ratio > 1 else "SLOWER than"
            if overlap(cells["hotloop"], peer):
                word = "level with"
            verdict = f"**{ratio:.2f}x**, {word} {peer['engine']}"
            if absent := absent_peers(result, key[0], cells):
                verdict += f"; without {', '.join(absent)}"
        rows.append([*key, verdict, *(step_time(cells[name]) if name in cells else NOTHING for name in engines)])
    return markdown(["Workload", "Precision", "hotloop against the fastest peer", *engines], rows)


def _absences(result: Result) -> str:
    groups: dict[tuple[str, str, str], list[str]] = {}
    for cell in result["cells"]:
        if cell["status"] != "ok":
            raw = f" (it took {statistics.median(cell['times_us']):,.1f} µs a step)" if cell["times_us"] else ""
            key = cell["engine"], step_time(cell), cell["reason"] + raw
            groups.setdefault(key, []).append(f"{cell['workload']} {cell['precision']}")
    everything = len(by_row(result))
    rows = [
        [engine, "all" if len(cells) == everything else ", ".join(cells), status, reason]
        for (engine, status, reason), cells in groups.items()
    ]
    return markdown(["Engine", "Cells", "Status", "Reason"], rows, words=4)


def _quality(result: Result) -> str:
    columns = {"loss": "Final loss", "accuracy": "Accuracy", "log_loss": "Log loss", "auc": "AUC"}
    rows = []
    for cell in result["cells"]:
        quality = result["workloads"][cell["workload"]].get("quality")
        runs = cell.get("runs")
        if quality and runs:
            reached = NOTHING
            if quality["target_auc"] is not None:
                seconds = [run["target_s"] for run in runs if "target_s" in run]
                reached = f"{len(seconds)} of {len(runs)} reach {quality['target_auc']:g}"
                reached += f" in {_spread(seconds, '.1f')}" if seconds else ""
            scores = [_spread([run.get(name) for run in runs], ".4f") for name in columns]
            rows.append([*key_of(cell), str(len(runs)), *scores, reached])
    caches = "empty caches" if result.get("empty_caches") else "caches as they were"
    header = ["Workload", "Precision", "Engine", "Seeds", *columns.values(), f"Seconds to the target AUC, {caches}"]
    return markdown(header, rows)


def _sweep(result: Result) -> str:
    cells = {key_of(cell): cell for cell in _measured(result)}
    rows = []
    for (workload, precision, engine), low in cells.items():
        if precision == "bf16" and (full := cells.get((workload, "fp32", engine))):
            errors = [_number(low.get(name), ".1e") for name in ("strict_error", "output_error")]
            rows.append([workload, engine, f"{full['step_us'] / low['step_us']:.2f}x", *errors])
    header = ["Workload", "Engine", "Speed-up", "bf16 output error, to fp32-strict", "bf16 output error, to float64"]
    return markdown(header, rows, words=2)


def _details(result: Result) -> str:
    columns = {
        "Samples/s": ("samples_per_s", ",.0f", 1),
        "Tokens/s": ("tokens_per_s", ",.0f", 1),
        "Share of product rate": ("product_share", ".0%", 1),
        "First step, s": ("first_step_s", ".1f", 1),
        "Peak GiB": ("peak_bytes", ".2f", 2**30),
        "Joules a step": ("joules_per_step", ".3g", 1),
    }
    rows = [
        [*key_of(cell), *(_number(cell.get(name), form, unit) for name, form, unit in columns.values())]
        for cell in _measured(result)
    ]
    return markdown(["Workload", "Precision", "Engine", *columns], rows)


def _errors(result: Result) -> str:
    columns = {
        "outputs": "Outputs",
        "timed_outputs": "Timed outputs",
        "loss": "Loss",
        "gradients": "Worst gradient",
        "losses": "20 losses",
        "dropout": "Dropout",
    }
    rows = []
    for cell in result["cells"]:
        if cell.get("errors"):
            errors = [_number(cell["errors"].get(name), ".1e") for name in columns]
            moved = f"{movement(cell):.2f}" if "distances" in cell else NOTHING
            rows.append([*key_of(cell), *errors, moved])
    return markdown(["Workload", "Precision", "Engine", *columns.values(), "Movement"], rows)


def _first_steps(result: Result) -> str:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for row in result.get("startup", []):
        if row["kind"] == "first_step":
            text = row["reason"] or f"{row['seconds']:.2f}"
            rows.setdefault((row["workload"], row["precision"]), {})[row["cache"]] = text
    lines = [[*key, *(row.get(cache, NOTHING) for cache in ("empty", "warm"))] for key, row in rows.items()]
    return markdown(["Workload", "Precision", "Empty cache", "Warm cache"], lines, words=2)


def _estimator(result: Result) -> str:
    header = ["Precision", "Cache", "Work", "fit, s", "Its steps, s", "Overhead, s", "First predict, s", "One row, µs"]
    rows = []
    for row in result.get("startup", []):
        if row["kind"] == "estimator" and row["status"] != "ok":
            rows.append([row["precision"], row["cache"], row["reason"], *[NOTHING] * 5])
        elif row["kind"] == "estimator":
            seconds = row["fit_s"], row["steps_s"], row["fit_s"] - row["steps_s"], row["first_predict_s"]
            work = f"{row['rows']:,} rows, {row['epochs']} epochs"
            rows.append(
                [row["precision"], row["cache"], work, *map("{:.2f}".format, seconds), f"{row['predict_us']:.0f}"]
            )
    return markdown(header, rows)


def _translation(result: Result) -> str:
    columns = {
        "BLEU": ("bleu", ".1f"),
        "chrF": ("chrf", ".1f"),
        "Steps, s": ("steps_s", ".1f"),
        "Training, s": ("training_s", ".1f"),
        "Whole process, s": ("whole_s", ".1f"),
        "Translating again, s": ("translate_s", ".3f"),
    }
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for run in result.get("translation", []):
        work = run["reason"] or f"{result['corpus']['train']['pairs']:,} pairs, {run['settings']['epochs']} epochs"
        groups.setdefault((run["precision"], work), []).append(run)
    rows = [
        [*key, str(len(runs)), *(_spread([run.get(name) for run in runs], form) for name, form in columns.values())]
        for key, runs in groups.items()
    ]
    return markdown(["Precision", "Work", "Seeds", *columns], rows, words=2)


def _contest(contest: dict[str, Any]) -> str:
    own = {x["precision"]: x["times_s"] for x in contest["rows"] if x["engine"] == "hotloop" and x["status"] == "ok"}
    checks = list(dict.fromkeys(name for row in contest["rows"] for name in row.get("errors", {})))
    rows = []
    for row in contest["rows"]:
        times, ours = row["times_s"], own.get(row["precision"])
        figures = [f"{STATUS_WORDS[row['status']]}: {row['reason']}", NOTHING, NOTHING]
        if row["status"] == "ok":
            ratio = _ratio(ours, times) if ours and row["engine"] != "hotloop" else NOTHING
            figures = [_spread(times, ".3f"), f"{contest['amount'] / statistics.median(times):,.0f}", ratio]
        errors = [_number(row.get("errors", {}).get(name), ".2g") for name in checks]
        rows.append([row["precision"], row["engine"], row.get("way") or NOTHING, *figures, *errors])
    header = [
        "Precision",
        "Engine",
        "Best setting",
        "Seconds",
        f"{contest['unit'].capitalize()}/s",
        "hotloop against it",
    ]
    return markdown([*header, *map(str.capitalize, checks)], rows)


def _ratio(ours: list[float], theirs: list[float]) -> str:
    ratio = statistics.median(theirs) / statistics.median(ours)
    is_level = min(ours) <= max(theirs) and min(theirs) <= max(ours)
    return f"**{ratio:.2f}x**, {'level' if is_level else 'faster' if ratio > 1 else 'SLOWER'}"


def _workloads(result: Result) -> str:
    rows = [
        [name, facts["model"], facts.get("data", {}).get("source", "synthetic")]
        + [f"{facts[key]:,}" for key in ("parameters", "batch", "samples", "epochs")]
        for name, facts in result["workloads"].items()
    ]
    return markdown(["Workload", "Model", "Data", "Parameters", "Batch", "Samples", "Timed passes"], rows)


def _measured(result: Result) -> list[Cell]:
    return [cell for cell in result["cells"] if cell["status"] == "ok"]


def _number(value: float | None, form: str, unit: int = 1) -> str:
    return NOTHING if value is None else format(value / unit, form)


def _spread(values: list[Any], form: str) -> str:
    if None in values:
        return NOTHING
    middle = format(statistics.median(values), form)
    return middle if len(values) == 1 else f"{middle} ({min(values):{form}} to {max(values):{form}})"
