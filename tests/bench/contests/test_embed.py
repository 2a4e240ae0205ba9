"""`hotloop bench embed`."""

import json

import numpy as np

from hotloop.bench.contests.contest import Setting
from hotloop.bench.contests.embed import Embed
from tests.support.checkpoints import TEXTS
from tests.support.embedders import make_embedder


def test_the_command(bench, tmp_path, no_processes):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS), "utf-8")
    folder = make_embedder(tmp_path / "tiny")
    status, out, err = bench("embed --json --random-weights --data texts.txt --pretrained", folder)
    assert status == 0, err
    result = json.loads(out)
    rows = [(x["engine"], x["status"], len(x["times_s"])) for x in result["contest"]["rows"]]
    assert rows == [("hotloop", "ok", 5), ("sentence-transformers", "ok", 5)]
    assert result["command"].endswith("--pretrained tiny") and result["contest"]["amount"] == len(TEXTS)


def test_vectors_in_the_wrong_order_are_other_work(tmp_path):
    contest, right = Embed(TEXTS, ""), 100 + np.random.default_rng(0).standard_normal((50, 8))
    bound = contest.bounds(Setting(tmp_path, "cuda", "bf16", False))["worst vector"]
    for wrong in (right[[1, 0, *range(2, 50)]], right[:-1]):
        assert contest.errors(wrong, right)["worst vector"] > bound
