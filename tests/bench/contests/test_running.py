"""A contest times each engine at its best, and counts only those that did the work."""

import json

import pytest

from hotloop.bench.contests.model_folder import ModelFolder
from hotloop.bench.contests.running import ContestRun
from hotloop.bench.options import Options
from hotloop.bench.reporting import report
from hotloop.errors import FileError, InputError
from tests.bench.contests.sums import Sums
from tests.support.checkpoints import make_checkpoint


def test_a_contest(tmp_path):
    folder, options = make_checkpoint(tmp_path / "tiny", "llama"), Options([], ["fp32"], "cpu", tmp_path)
    (folder / "model.safetensors").unlink()
    with pytest.raises(FileError, match=r"no model\.safetensors"):
        ContestRun(Sums(), ModelFolder(str(folder)), "all", 3, options)
    model = ModelFolder(str(folder), random_weights=True)
    with pytest.raises(InputError, match="Each of --engines must be one of 'hotloop', 'wrong'"):
        ContestRun(Sums(), model, "jax", 3, options)
    run = ContestRun(Sums(), model, "all", 3, options).execute()
    result = report.load(run.path)
    rows = result["contest"]["rows"]
    assert [row["status"] for row in rows] == ["ok", "mismatch", "failed", "missing"] and not run.succeeded
    assert (rows[0]["way"], list(rows[0]["tried_s"]), len(rows[0]["times_s"])) == ("fast", ["slow", "fast"], 3)
    assert rows[0]["errors"] == {"difference": 0, "resets": 1 + 2 + 3, "collectable": 0}
    text = report.summary(result)
    assert "A sum, with tiny, with random weights" in text and "did other work: difference nan, above 0.001" in text

    rows[0]["times_s"], rows[1] = [1, 2, 3], rows[1] | {"status": "ok", "times_s": [4, 5, 6]}
    assert "**2.50x**, faster" in report.summary(result)
    del rows[0]["times_s"]
    run.path.write_text(json.dumps(result))
    with pytest.raises(FileError, match="damaged"):
        report.load(run.path)


def test_an_interrupted_contest_names_the_engines_that_it_did_not_reach(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("hotloop.bench.measuring.schedule.Schedule.run", interrupt)
    model = ModelFolder(str(make_checkpoint(tmp_path / "tiny", "llama")))
    run = ContestRun(Sums(), model, "all", 3, Options([], ["fp32"], "cpu", tmp_path)).execute()
    result = report.load(run.path)
    assert [row["status"] for row in result["contest"]["rows"]] == ["interrupted"] * 3 + ["missing"]
    assert report.summary(result).count("interrupted") == 3 and not run.succeeded
