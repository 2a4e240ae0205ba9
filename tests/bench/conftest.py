"""What the benchmark's tests share."""

import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from hotloop.bench.engines.engine import ENGINES
from hotloop.bench.measuring.worker import Reply
from hotloop.cli import main
from tests.bench.checking import Trial

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def children_find_the_tests(monkeypatch):
    inherited = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), *inherited]))


@pytest.fixture
def bench(monkeypatch, capsys, tmp_path):
    """Runs `hotloop bench` in an empty folder, and returns its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(words, *paths):
        monkeypatch.setattr(sys, "argv", ["hotloop", "bench", *words.split(), *map(str, paths)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """Warms an engine up in this process, and skips the test if it is not installed."""
    monkeypatch.setenv("CUPY_ACCELERATORS", "")  # restores what the reference sets

    def prepare(workload, engine="hotloop", precision="fp32"):
        if absence := ENGINES[engine].absence():
            pytest.skip(absence)
        return Trial(workload, engine, precision, tmp_path / "data")

    return prepare


@pytest.fixture
def with_engine(tmp_path, monkeypatch):
    """Returns `function(engine, folder)`, and skips the test if the engine is not installed."""
    monkeypatch.setenv("CUPY_ACCELERATORS", "")  # restores what the reference sets

    def call(function, engine):
        if absence := ENGINES[engine].absence():
            pytest.skip(absence)
        if engine not in ("jax", "tensorflow"):
            return function(engine, tmp_path)
        # Their threads and their own LLVM must stay out of the other tests' process.
        monkeypatch.setenv("JAX_PLATFORMS", "cpu")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(function, engine, tmp_path).result()

    return call


@pytest.fixture
def format1():
    """A result in the first format. It is a real run's, cut down and given round times, and is never regenerated."""
    return Path(__file__).parent / "fixtures" / "format1.json"


@pytest.fixture
def format2():
    """A result in the second format, as a quick run wrote it. It is never regenerated."""
    return Path(__file__).parent / "fixtures" / "format2.json"


@pytest.fixture
def result(format1):
    return json.loads(format1.read_text())


@pytest.fixture
def no_processes(monkeypatch):
    """A contest's tasks run in this process, since each of their own takes seconds to import PyTorch."""

    def run(schedule, groups):
        for (task,) in groups:
            schedule._on_reply(task, "prepare", Reply("ok", task.prepare(0, None)))
            if task.timed:
                schedule._on_reply(task, "time", Reply("ok", task.time(None)))

    monkeypatch.setattr("hotloop.bench.measuring.schedule.Schedule.run", run)
