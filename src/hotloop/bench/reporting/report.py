"""Results for people: one run's tables, the manual's page, and two runs side by side."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from hotloop.bench import results
from hotloop.bench.engines.engine import ENGINES
from hotloop.bench.measuring import verdict
from hotloop.bench.reporting import chart
from hotloop.bench.reporting.tables import NOTHING, markdown, overlap, sections, step_time
from hotloop.bench.results import Result, device_name, key_of
from hotloop.errors import FileError, InputError

_LEAST_CHANGE = 0.02  # runs differ by about this much even where the passes within each agree
_LEAST_PASSES = 3  # from which a spread can be judged
_SAME_WORK = ("model", "batch", "training")


def load(file: Path) -> Result:
    """A file's measurements, judged by the bounds that this release's manual states."""
    result = results.read(file)
    try:
        return verdict.judged_again(result)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise FileError(f"{file} is damaged: a cell lacks measurements that its check needs.") from error


def summary(result: Result) -> str:
    """What a run prints at its end."""
    tables = [f"{title}\n\n{table}" for title, table in sections(result).items()]
    return "\n\n".join([_provenance(result), *tables])


def report(files: Sequence[Path], picture: Path | None) -> tuple[str, list[Path]]:
    """The tables of each file, and the charts that were drawn: at `picture`, or else beside each file."""
    if picture and len(files) > 1:
        raise InputError(f"--chart takes one result file, got {len(files)}.")
    loaded = [(load(file), picture or file.with_suffix(".png")) for file in files]
    drawn = [(result, path) for result, path in loaded if result["cells"]]
    for result, path in drawn:
        chart.draw(result, path)
    return "\n\n".join(summary(result) for result, _ in loaded), [path for _, path in drawn]


def write_page(files: Sequence[Path], page: Path) -> None:
    """The manual's page: a section for each run, the fullest GPU run first, then the method.

    The first run's chart goes beside it.
    """
    loaded = sorted(((load(file), file) for file in files), key=lambda pair: _rank(pair[0]))
    parts = [
        "# Benchmarks",
        "`hotloop bench` runs the same work in hotloop, PyTorch, JAX and TensorFlow, checks that it is the same, and "
        "times it. A ratio is the fastest peer's step time over hotloop's, so below 1 hotloop is the slower. The "
        "[method](#method) and the [commands](#commands) follow the results. `make benchmarks-page` writes this page "
        "from the files in `benchmarks/results/`. `hotloop bench report FILE` prints all of a file's tables, with "
        "each cell's errors, rates, memory and energy.",
    ]
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        for number, (result, file) in enumerate(loaded):
            parts += [
                f"## `{result['command']}` on {device_name(result)}",
                f"{_provenance(result)} File `{file.name}`.",
            ]
            if result["cells"] and number == 0:
                picture = page.with_suffix(".png")
                chart.draw(result, picture)
                parts.append(f"![Samples a second for each engine]({picture.name})")
            parts += [f"### {title}\n\n{table}" for title, table in sections(result, details=False).items()]
        page.write_text("\n\n".join([*parts, _method()]), encoding="utf-8")
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"Cannot write {page}: {error.strerror}.") from error


def compare(before: Result, after: Result) -> str:
    """A change exceeds the noise if the two runs' passes do not overlap and their medians differ by over 2%."""
    later = {key_of(cell): cell for cell in after["cells"]}
    rows = []
    for old in before["cells"]:
        if (new := later.get(key_of(old))) is None:
            continue
        facts = [[result["workloads"][old["workload"]][key] for key in _SAME_WORK] for result in (before, after)]
        change = verdict = NOTHING
        if facts[0] != facts[1]:
            verdict = "not comparable"
        elif old["status"] == new["status"] == "ok":
            share = new["step_us"] / old["step_us"] - 1
            change = f"{share:+.1%}"
            verdict = "slower" if share > 0 else "faster"
            if min(len(old["times_us"]), len(new["times_us"])) < _LEAST_PASSES:
                verdict = "too few passes to tell"
            elif overlap(old, new) or abs(share) <= _LEAST_CHANGE:
                verdict = "within the noise"
        rows.append([*key_of(old), step_time(old), step_time(new), change, verdict])
    if not rows:
        raise InputError("The two results have no cell in common.")
    lines = [f"A: {_provenance(before)}", f"B: {_provenance(after)}"]
    if device_name(before) != device_name(after):
        lines.append("The devices differ, so a change may be the machine's.")
    header = ["Workload", "Precision", "Engine", "A, µs a step", "B, µs a step", "Change in time", "Verdict"]
    return "\n\n".join([*lines, markdown(header, rows)])


def _provenance(result: Result) -> str:
    facts = [device_name(result), result["driver"] and f"driver {result['driver']}", result["started"]]
    facts.append(result["commit"] and f"commit {result['commit']}")
    text = f"{', '.join(filter(None, facts))}. With {', '.join(map(' '.join, result['libraries'].items()))}."
    if rates := result.get("product_flops"):
        text += f" Product rate: {', '.join(f'{rate / 1e12:.0f} TFLOP/s in {name}' for name, rate in rates.items())}."
    if result["quick"]:
        text += " These are the `--quick` shapes: they show that the engines run and agree, and say little of speed."
    if result["cells"] and result["format_version"] == 1:
        text += " This run did not check its timed passes, and its fp32 bounds on a GPU would have let bf16 pass."
    notes = dict.fromkeys(f" {cell['engine']}: {cell['note']}." for cell in result["cells"] if cell.get("note"))
    return text + "".join(notes)


def _rank(result: Result) -> tuple[object, ...]:
    return result["quick"], result["machine"]["device"] != "cuda", -len(result["cells"]), result["started"]


def _method() -> str:
    names = {"ieee": "fp32 on a CPU", "tf32": "fp32 on a GPU", "bf16": "bf16"}
    rows = [[names[kind], *map("{:g}".format, bounds.values())] for kind, bounds in verdict.BOUNDS.items()]
    table = markdown(["Precision", "Outputs", "Loss", "Worst gradient", "20 losses"], rows, words=1)
    text = resources.files(__package__).joinpath("method.md").read_text("utf-8")
    engines = [[f"`{each.name}`", each.extra and f"`{each.extra}`", each.settings] for each in ENGINES.values()]
    text = text.replace("{engines}", markdown(["Engine", "Extra", "How it runs"], engines))
    return text.replace("{bounds}", table).replace("{least_movement}", f"{verdict.LEAST_MOVEMENT:g}")
