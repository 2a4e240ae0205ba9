"""`hotloop bench decode`."""

import json

import pytest

import hotloop as hl
from hotloop.bench.contests.contest import Setting
from hotloop.bench.contests.decode import Decode
from tests.support.language import published


def test_the_command(bench, tmp_path, no_processes):
    folder = published(tmp_path / "tiny", "llama")
    status, out, err = bench("decode --json --quick --runs 2 --new-tokens 6 --pretrained", folder)
    assert status == 0, err
    contest = json.loads(out)["contest"]
    assert [(x["status"], len(x["times_s"])) for x in contest["rows"]] == [("ok", 2)] * 5
    assert (contest["amount"], contest["model"]) == (6, "tiny, with random weights")
    assert "exceed the model's 64" in bench("decode --pretrained", folder)[2]


def test_a_wrong_token_or_too_few_are_other_work(tmp_path):
    contest, folder = Decode([5, 6, 7], 8), published(tmp_path, "llama")
    right = hl.LanguageModel(pretrained=folder).fitted_.trainer.generate([contest.prompt], max_length=8)[0].tolist()
    bound = contest.bounds(Setting(folder, "cuda", "bf16", False))["worst token"]
    assert contest.errors(right, folder) == {"worst token": 0}
    for wrong in ([*right[:-1], right[-1] + 1], right[:-1]):
        assert contest.errors(wrong, folder)["worst token"] > bound


@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "fp32"), pytest.param("cuda", "bf16", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(
    ("engine", "kind"), [("torch-tuned", "gpt2"), ("torch-max", "llama"), ("torch-tuned", "qwen2")]
)
def test_a_peers_own_loop_gives_the_models_tokens_on_every_run(tmp_path, engine, kind, device, precision):
    contest, folder = Decode([5, 6, 7], 13), published(tmp_path, kind)
    setting = Setting(folder, device, precision, True)
    [way] = contest.entrants[engine].ways(contest, setting)
    tokens = way.run()
    assert len(set(tokens)) > 1
    assert contest.errors(tokens, folder)["worst token"] <= contest.bounds(setting)["worst token"]
    assert way.run() == tokens
