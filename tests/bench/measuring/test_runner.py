"""Runs in child processes: faults stay in their own cell, and nothing outlives a run."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from hotloop.bench import results
from hotloop.bench.engines.engine import ENGINES, EngineEntry
from hotloop.bench.measuring import verdict
from hotloop.bench.measuring.runner import Run
from hotloop.bench.options import Options
from hotloop.bench.reporting import report
from hotloop.bench.workloads.catalog import STANDARD, Quality, quick
from tests.bench.faulty_engines import entry

WORKLOAD = quick(STANDARD["higgs-train"])
HOTLOOP_THEN_A_HANG = """
import signal, sys
from pathlib import Path
from hotloop.bench.engines.engine import ENGINES
from hotloop.cli import main
from tests.bench.faulty_engines import entry
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
ENGINES["Hangs"] = entry("Hangs")
sys.argv[1:] = "bench all --quick --workloads higgs-train --engines hotloop,Hangs --jobs 1 --out results".split()
main()
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_each_fault_is_shown_with_its_reason_and_the_rest_go_on(tmp_path):
    absent = EngineEntry("absent", "nowhere:Engine", ("a_module_that_is_not_installed",), "its-extra")
    engines = [*map(entry, ["Raises", "Dies", "Unavailable", "NeverUpdates", "FitsATenth"]), absent, ENGINES["hotloop"]]
    run = Run([WORKLOAD], Options(engines, ["fp32"], "cpu", tmp_path, jobs=2, strict=True)).execute()
    result = results.read(run.path)
    raises, dies, unavailable, idle, short, missing, own = result["cells"]

    assert not run.succeeded
    assert (raises["status"], raises["reason"]) == ("failed", "RuntimeError: no kernel in faulty_engines.py")
    assert (dies["status"], dies["reason"]) == ("failed", "its process ended (exit status 7)")
    assert (unavailable["status"], unavailable["reason"]) == ("missing", "it has no such device")
    assert missing["status"] == "missing"
    assert "its-extra" in missing["reason"]
    assert (own["status"], len(own["times_us"]), own["parameters"]) == ("ok", 5, 6081)
    assert [own["min_us"], own["step_us"], own["max_us"]] == sorted(own["times_us"])[::2]
    assert own["strict_error"] == 0 < own["output_error"]  # a CPU's fp32 is fp32-strict

    assert (idle["status"], idle["step_us"], len(idle["times_us"])) == ("mismatch", None, 5)
    assert idle["errors"]["losses"] > 0.9 > result["bounds"]["fp32"]["losses"]
    assert (short["status"], short["runs"][0]["updates"], own["runs"][0]["updates"]) == ("mismatch", 12, 120)
    for cell in (idle, short, own):  # from the file alone
        assert verdict.judge(result, cell).items() <= cell.items()
    assert "error of the losses" in report.summary(result)
    assert "faulty_engines.py" in raises["detail"]
    assert str(Path(__file__).parent) not in run.path.read_text()


@pytest.mark.parametrize(("target", "caches"), [(None, 3), (0.7, 0)])
def test_a_time_to_a_target_starts_from_empty_caches(tmp_path, monkeypatch, target, caches):
    for name in ("HOTLOOP_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    workload = replace(WORKLOAD, quality=Quality(target_auc=target))
    run = Run([workload], Options([entry("ShowsItsCaches")], ["fp32"], "cpu", tmp_path, jobs=2)).execute()
    assert run.result["cells"][0]["reason"] == f"{caches} caches were there"
    assert run.result["empty_caches"] == (caches == 0)


def test_a_transformers_inference_has_no_second_tuned_pytorch(tmp_path):
    workloads = [STANDARD[name] for name in ("base-train", "base-infer", "dense-infer")]
    result = Run(workloads, Options([ENGINES["torch-max"]], ["fp32"], "cpu", tmp_path)).result
    assert [cell["workload"] for cell in result["cells"]] == ["base-train", "dense-infer"]
    assert result["workloads"]["base-infer"]["tuned_peers"] == ["torch-tuned", "jax", "tensorflow"]


def test_an_engine_that_falls_silent_is_ended(tmp_path):
    run = Run([WORKLOAD], Options([entry("Hangs")], ["fp32"], "cpu", tmp_path, jobs=2, timeout=1)).execute()
    (cell,) = run.result["cells"]
    assert (cell["status"], cell["reason"]) == ("timeout", "it made no progress for 1 s")


@pytest.mark.parametrize(("status", "succeeded"), [("timeout", True), ("failed", False)])
def test_without_its_optional_variant_pytorch_still_gives_a_ratio_that_says_so(tmp_path, status, succeeded):
    engines = [ENGINES[name] for name in ("hotloop", "torch-tuned", "torch-max")]
    run = Run([WORKLOAD], Options(engines, ["fp32"], "cpu", tmp_path))
    own, plain, optional = run.result["cells"]
    own |= {"status": "ok", "step_us": 100, "min_us": 100, "max_us": 100}
    plain |= {"status": "ok", "step_us": 200, "min_us": 200, "max_us": 200}
    optional["status"] = status
    assert run.succeeded == succeeded
    assert "**2.00x**, faster than torch-tuned; without torch-max, jax, tensorflow" in report.summary(run.result)


@pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGHUP", 130), ("SIGKILL", -9)])
def test_an_ended_run_leaves_no_process_and_keeps_its_cells(tmp_path, name, status):
    ending = signal.Signals[name]
    hanging = tmp_path / "hanging"
    variables = os.environ | {"HANGING": str(hanging), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", HOTLOOP_THEN_A_HANG], cwd=tmp_path, env=variables) as process:
        try:
            until(lambda: hanging.exists() or process.poll() is not None)
            descendants = hanging.read_text().split()
            assert all(map(is_running, descendants))
            process.send_signal(ending)
            assert process.wait(120) == status
        finally:
            process.kill()
    until(lambda: not any(map(is_running, descendants)))
    (file,) = (tmp_path / "results").iterdir()
    assert [cell["status"] for cell in results.read(file)["cells"]] == ["ok", "interrupted"]
    assert ending == signal.SIGKILL or not list(tmp_path.glob("hotloop-bench-*"))
