"""Result files, and the tables, charts and comparisons that are made from them."""

import copy
import json
import re
import statistics
from datetime import UTC, datetime
from pathlib import Path

import pytest

from hotloop.bench import results
from hotloop.bench.reporting import report, tables
from hotloop.bench.workloads.catalog import STANDARD
from hotloop.errors import FileError

ROOT = Path(__file__).parents[3]


def cell_of(result, workload, engine):
    return next(cell for cell in result["cells"] if (cell["workload"], cell["engine"]) == (workload, engine))


def test_the_first_format_is_read_and_shows_a_loss_as_plainly_as_a_win(format1):
    text = report.summary(results.read(format1))
    assert "**2.00x**, faster than jax" in text
    assert "**0.50x**, SLOWER than torch-tuned" in text
    assert "tensorflow is not installed" in text


def test_only_a_checked_tuned_peer_is_a_yardstick(result):
    cells = tables.by_row(result)["higgs-train", "fp32"]
    cells["jax"]["status"] = "mismatch"
    assert tables.lead(cells) is None  # a quick run's PyTorch is not compiled
    cells["torch-tuned"]["note"] = ""
    assert tables.lead(cells) == (3, cells["torch-tuned"])
    del cells["torch-tuned"]
    assert tables.lead(cells) is None


def test_a_ratio_names_the_tuned_peers_that_it_lacks(format1, result):
    assert "faster than jax; without tensorflow " in report.summary(results.read(format1))
    result["workloads"]["higgs-train"]["tuned_peers"] = ["torch-tuned", "torch-max", "jax"]
    cell_of(result, "higgs-train", "torch-tuned")["status"] = "mismatch"
    assert "faster than jax; without torch-tuned, torch-max " in report.summary(result)
    result["workloads"]["higgs-train"]["tuned_peers"] = ["jax"]
    assert re.search(r"faster than jax +\|", report.summary(result))


def test_the_first_format_says_that_its_timed_passes_were_not_checked(format1, format2):
    assert report.load(format1) == results.read(format1)
    assert "did not check its timed passes" in report.summary(report.load(format1))
    assert "did not check" not in report.summary(report.load(format2))


def test_the_second_format_is_read_and_says_what_was_tried(format2):
    result = report.load(format2)
    assert {cell["status"] for cell in result["cells"]} == {"ok"}
    assert all(part in report.summary(result) for part in ("Adam compiled by Inductor", "Timed outputs"))


def test_a_report_judges_each_cell_again_from_its_measurements(format2, tmp_path):
    result = results.read(format2)
    cell_of(result, "higgs-train", "jax")["runs"][0]["updates"] -= 1
    refused = {"status": "mismatch", "reason": "by other bounds", "step_us": None, "samples_per_s": None}
    cell_of(result, "dense-infer", "jax").update(refused)
    results.write(result, tmp_path / "result.json")

    judged = report.load(tmp_path / "result.json")
    short, honest = (cell_of(judged, workload, "jax") for workload in ("higgs-train", "dense-infer"))
    assert (short["status"], short["step_us"], short["samples_per_s"]) == ("mismatch", None, None)
    assert "made 79 updates, not 80" in report.summary(judged)
    assert honest["status"] == "ok"
    assert honest["samples_per_s"] == pytest.approx(1e6 * 256 / honest["step_us"])


def test_a_cell_without_its_counts_is_a_damaged_file(format2, tmp_path):
    result = results.read(format2)
    del cell_of(result, "higgs-train", "jax")["runs"]
    results.write(result, tmp_path / "result.json")
    with pytest.raises(FileError, match="damaged"):
        report.load(tmp_path / "result.json")


def test_overlapping_passes_are_level(result):
    cell_of(result, "higgs-train", "hotloop")["max_us"] = 250
    assert "**2.00x**, level with jax" in report.summary(result)


def test_the_sweep_gives_the_speed_up_beside_its_error(result):
    full = cell_of(result, "dense-infer", "hotloop")
    result["cells"].append(full | {"precision": "bf16", "step_us": full["step_us"] / 4, "strict_error": 0.0025})
    assert tables.sections(result)["bf16 over fp32"].replace(" ", "").count("|dense-infer|hotloop|4.00x|2.5e-03|") == 1


@pytest.mark.parametrize(("factor", "verdict"), [(1.01, "within the noise"), (1.5, "slower"), (0.5, "faster")])
def test_compare_tells_a_change_from_noise(result, factor, verdict):
    later = copy.deepcopy(result)
    cell = cell_of(later, "higgs-train", "hotloop")
    cell |= {key: factor * cell[key] for key in ("step_us", "min_us", "max_us")}
    later["workloads"]["dense-infer"]["batch"] += 1
    rows = [line for line in report.compare(result, later).splitlines() if "| hotloop" in line]
    assert [row.split("|")[-2].strip() for row in rows] == [verdict, "not comparable"]


def test_runs_in_one_second_get_a_file_each(tmp_path):
    started = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    names = [results.reserve_path(tmp_path, started).name for _ in range(2)]
    assert names == ["20260102T030405Z.json", "20260102T030405Z-2.json"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda result: json.dumps(result)[:-20], "cut short"),
        (lambda result: "[]", "not a result file"),
        (lambda result: json.dumps(result | {"format_version": results.FORMAT_VERSION + 1}), "Update hotloop"),
        (lambda result: json.dumps(result | {"cells": [{}]}), "damaged"),
    ],
)
def test_an_unreadable_result_says_why(tmp_path, result, spoil, message):
    (path := tmp_path / "result.json").write_text(spoil(result))
    with pytest.raises(FileError, match=message):
        results.read(path)


def test_report_draws_a_chart_and_writes_a_page(bench, format1, tmp_path):
    pytest.importorskip("matplotlib")
    status, output, _ = bench("report --chart chart.svg", format1)
    assert status == 0
    assert "SLOWER" in output
    assert all(
        part in (tmp_path / "chart.svg").read_text() for part in ("0.50x the fastest peer", "without tensorflow")
    )
    assert bench("report --page docs/page.md", format1)[0] == 0
    page = (tmp_path / "docs/page.md").read_text()
    assert all(part in page for part in ("SLOWER", "(page.png)", "## Method", "Worst gradient"))
    assert (tmp_path / "docs/page.png").read_bytes().startswith(b"\x89PNG")


def test_the_manuals_page_is_made_from_the_committed_results(tmp_path, monkeypatch):
    monkeypatch.setattr(report.chart, "draw", lambda result, path: None)
    report.write_page(sorted(ROOT.glob("benchmarks/results/*.json")), tmp_path / "benchmarks.md")
    written, committed = (folder.joinpath("benchmarks.md").read_text("utf-8") for folder in (tmp_path, ROOT / "docs"))
    assert written == committed, "run `make benchmarks-page`"


def test_the_readmes_ratios_are_those_of_the_committed_runs():
    rows = {}
    for result in map(report.load, sorted(ROOT.glob("benchmarks/results/*.json"))):
        if result["command"].startswith("hotloop bench all") and not result["quick"]:
            rows |= tables.by_row(result)
    readme = (ROOT / "README.md").read_text("utf-8")
    assert len(rows) == 12
    for workload in STANDARD:
        ratios = (f"{tables.lead(rows[workload, precision])[0]:.2f}x" for precision in ("bf16", "fp32"))
        assert re.search(rf"`{workload}`.*\| {' [|] '.join(ratios)} \|", readme)


def test_so_are_those_of_its_whole_jobs():
    results = map(report.load, sorted(ROOT.glob("benchmarks/results/*.json")))
    contests = [x["contest"] for x in results if "contest" in x and x["driver"]]
    readme = (ROOT / "README.md").read_text("utf-8")
    assert len(contests) == 4
    for contest in contests:
        own, *peers = (statistics.median(row["times_s"]) for row in contest["rows"])
        assert re.search(rf"`{contest['name']}.*\| {min(peers) / own:.2f}x \|", readme)
