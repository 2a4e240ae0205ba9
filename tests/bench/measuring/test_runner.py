"""Runs in child processes: faults stay in their own cell, and nothing outlives a run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hotloop.bench import results
from hotloop.bench.engines.engine import ENGINES, EngineEntry
from hotloop.bench.measuring.runner import Run
from hotloop.bench.options import Options
from hotloop.bench.reporting import report
from hotloop.bench.workloads.catalog import STANDARD, quick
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
    engines = [*map(entry, ["Raises", "Dies", "Unavailable", "NeverUpdates"]), absent, ENGINES["hotloop"]]
    run = Run([WORKLOAD], Options(engines, ["fp32"], "cpu", tmp_path, jobs=2, strict=True)).execute()
    result = results.read(run.path)
    raises, dies, unavailable, idle, missing, own = result["cells"]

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
    assert "error of the losses" in report.summary(result)
    assert "faulty_engines.py" in raises["detail"]
    assert str(Path(__file__).parent) not in run.path.read_text()


def test_an_engine_that_falls_silent_is_ended(tmp_path):
    run = Run([WORKLOAD], Options([entry("Hangs")], ["fp32"], "cpu", tmp_path, jobs=2, timeout=1)).execute()
    (cell,) = run.result["cells"]
    assert (cell["status"], cell["reason"]) == ("timeout", "it made no progress for 1 s")


@pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")
@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_an_ended_run_leaves_no_process_and_keeps_its_cells(tmp_path, ending, status):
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
