"""`hotloop bench` as a user runs it, with hotloop as the only engine."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from hotloop.bench import experiments
from hotloop.bench.measuring.runner import Run
from hotloop.bench.options import typed_command
from hotloop.bench.reporting import chart
from hotloop.bench.workloads.catalog import STANDARD

SINGLE_PROCESS = "--quick --engines hotloop --json"


def test_json_prints_the_result_file(bench, monkeypatch):
    monkeypatch.setenv("HOTLOOP_COMMIT", "abc123")
    status, output, _ = bench(f"all --workloads dense-infer,transformer-train --runs 3 {SINGLE_PROCESS}")
    (file,) = Path("benchmarks/results").iterdir()
    result = json.loads(output)
    assert (status, result["commit"], result["format_version"]) == (0, "abc123", 2)
    assert result == json.loads(file.read_text())
    assert [(cell["status"], len(cell["times_us"])) for cell in result["cells"]] == [("ok", 3)] * 2
    assert result["cells"][1]["tokens_per_s"] == pytest.approx(1e6 * 8 * 32 / result["cells"][1]["step_us"], rel=1e-4)
    assert result["workloads"]["dense-infer"]["data"]["source"] == "synthetic"
    assert bench("compare", file, file)[1].count("within the noise") == 2


def test_higgs_scores_each_seed_on_a_files_last_rows(bench):
    features = np.random.default_rng(0).normal(100, 5, (2000, 4))
    np.savetxt("rows.csv", np.column_stack([features, features[:, 0] > features[:, 1]]), delimiter=",", fmt="%.4f")
    status, output, _ = bench(
        f"higgs --train rows.csv --target last --runs 2 --target-auc 0.95 --min-auc 0.95 {SINGLE_PROCESS}"
    )
    result = json.loads(output)
    first, second = result["cells"][0]["runs"]
    assert status == 0
    assert result["workloads"]["higgs-train"]["data"]["test_samples"] == 400
    assert first["log_loss"] != second["log_loss"]
    assert all(run["auc"] > 0.95 and run["accuracy"] > 0.9 and run["target_s"] > 0 for run in (first, second))


@pytest.mark.parametrize(
    ("words", "reason"),
    [("higgs --min-auc 0.99", "below 0.99"), ("transformer --epochs 2 --max-loss 0.01", "above 0.01")],
)
def test_a_cell_that_misses_the_quality_fails(bench, words, reason):
    status, output, errors = bench(f"{words} {SINGLE_PROCESS}")
    (cell,) = json.loads(output)["cells"]
    assert (status, cell["status"], cell["step_us"]) == (1, "low-quality", None)
    assert reason in cell["reason"]
    assert "synthetic" in errors


def test_startup_measures_an_empty_and_a_warm_cache(bench):
    status, output, _ = bench("startup --quick --workloads base-infer --json")
    rows = json.loads(output)["startup"]
    assert status == 0, rows
    assert [(row["kind"], row["cache"]) for row in rows] == [
        (kind, cache) for kind in ("first_step", "estimator") for cache in ("empty", "warm")
    ]
    assert all(0 < row["steps_s"] < row["fit_s"] for row in rows[2:])
    assert "One row, µs" in bench("report", *Path("benchmarks/results").iterdir())[1]


def test_multi30k_trains_and_scores_a_translator_for_each_seed(bench, tmp_path):
    lines = [f"das ist die Zahl {number}\tthis is the number {number}\n" for number in range(60)]
    for name, part in {"train": lines[:50], "val": lines[50:55], "test": lines[55:]}.items():
        Path(f"{name}.tsv").write_text("".join(part))
    words = "multi30k --train train.tsv --test test.tsv --runs 2 --quick --json --validation"
    status, output, _ = bench(words, tmp_path / "val.tsv")
    result = json.loads(output)
    assert status == 0, result["translation"]
    assert [(run["precision"], run["seed"]) for run in result["translation"]] == [("fp32", 0), ("fp32", 1)]
    assert all(0 < run["steps_s"] < run["training_s"] < run["whole_s"] for run in result["translation"])
    assert all(0 <= run["bleu"] <= 100 and 0 <= run["chrf"] <= 100 for run in result["translation"])
    assert [split["pairs"] for split in result["corpus"].values()] == [50, 5, 5]
    assert str(tmp_path) not in output
    assert "50 pairs, 1 epochs" in bench("report", *Path("benchmarks/results").iterdir())[1]


def test_lm_is_checked_and_its_result_joins_the_manuals_page(bench, format1, monkeypatch):
    monkeypatch.setattr(chart, "draw", lambda result, path: None)
    status, output, _ = bench("lm --quick --runs 2 --engines hotloop,tensorflow --json")
    own, tensorflow = json.loads(output)["cells"]
    assert (status, own["workload"], own["status"], tensorflow["status"]) == (0, "lm-train", "ok", "missing")
    assert own["tokens_per_s"] == pytest.approx(1e6 * 8 * 16 / own["step_us"], rel=1e-4)
    assert bench("report --page page.md", format1, *Path("benchmarks/results").iterdir())[0] == 0
    page = Path("page.md").read_text("utf-8")
    assert all(part in page for part in ("## `hotloop bench lm", "RMSNorm, rotary, tied", "no tensorflow model"))


def test_tensorflow_says_that_it_has_no_language_model_and_nothing_runs(bench):
    status, output, errors = bench("lm --engines tensorflow")
    assert status == 1
    assert "the benchmark has no tensorflow model of this kind of network" in output
    assert "reference" not in errors


@pytest.mark.parametrize(
    ("command", "workloads", "precisions"), [("all", STANDARD, {"bf16", "fp32"}), ("lm", ["lm-train"], {"bf16"})]
)
def test_what_a_command_runs_on_a_gpu_by_default(bench, monkeypatch, command, workloads, precisions):
    monkeypatch.setattr(Run, "execute", lambda run: run)
    monkeypatch.setattr("hotloop.bench.options.chosen_device", lambda device: "cuda")
    result = json.loads(bench(f"{command} --json")[1])
    assert list(result["workloads"]) == list(workloads)
    assert {cell["precision"] for cell in result["cells"]} == precisions


def test_the_shapes_are_timed_against_jax_and_both_tuned_pytorches(bench, monkeypatch):
    monkeypatch.setattr(Run, "execute", lambda run: run)
    result = json.loads(bench("shapes --workloads small-batch --json")[1])
    assert [cell["engine"] for cell in result["cells"]] == ["hotloop", "torch-tuned", "torch-max", "jax"]
    assert "max-autotune" in result["engines"]["torch-max"]


@pytest.mark.parametrize("cuda", ["cuda12", "cuda13"])
def test_the_reruns_extra_builds_hotloop_and_jax_for_one_cuda(cuda):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needs = {need.name: need for need in map(Requirement, extras[f"peers-{cuda}"])}
    assert {cuda, "bench", "jax"} <= needs["hotloop"].extras <= extras.keys()
    assert needs["jax"].extras == {cuda}
    assert needs["torch"].specifier.contains("2.11.0") == (cuda == "cuda13")


def test_profile_prints_a_table_for_each_workload(bench):
    status, output, _ = bench("profile higgs-train dense-infer lm-train --quick")
    titles = [line.split()[0] for line in output.splitlines() if ", batch " in line]
    assert (status, titles) == (0, ["higgs-train", "dense-infer", "lm-train"])
    assert len(output.splitlines()) > 10


def test_the_sweep_crosses_networks_with_modes():
    chosen = experiments.sweep("transformer,dense", "inference", runs=2, small=False)
    assert [(workload.name, workload.epochs) for workload in chosen] == [("base-infer", 2), ("dense-infer", 2)]


def test_the_recorded_command_names_no_folder():
    words = ["bench", "higgs", "--train=/data/a.csv", "--out", "/tmp/results", "--test", "../b.csv", "--runs", "2"]
    assert typed_command(words) == "hotloop bench higgs --train a.csv --test b.csv --runs 2"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("all --engines hotloop,caffe", "got 'caffe'"),
        ("shapes --workloads higgs-train", "'small-batch'"),
        ("all --precision bf16", "needs a GPU"),
        ("all --runs 0", "--runs must be a positive integer"),
        ("lm --runs 0", "--runs must be a positive integer"),
        ("higgs --test rows.csv", "--test needs --train"),
        ("higgs --train absent.csv", "absent.csv"),
        ("higgs --rows 100", "--batch must be at most"),
        ("higgs --min-auc 80", "from 0 to 1"),
        ("transformer --width 100", "multiple of the 8 heads"),
        ("multi30k --train absent.tsv --validation absent.tsv --test absent.tsv", "Cannot read absent.tsv"),
        ("profile resnet", "got 'resnet'"),
        ("report absent.json", "Cannot read absent.json"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_no_file(bench, tmp_path, words, message):
    status, output, errors = bench(words)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not list(tmp_path.iterdir())
