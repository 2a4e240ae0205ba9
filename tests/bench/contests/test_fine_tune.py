"""The engines of `bench fine-tune` do the same work, and one that does less is noticed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hotloop.bench.contests.contest import Setting
from hotloop.bench.contests.fine_tune import FineTune
from hotloop.bench.contests.model_folder import ModelFolder
from hotloop.errors import InputError
from hotloop.text.classification.fitted import Columns
from tests.support.checkpoints import make_checkpoint
from tests.support.labelled import topics
from tests.support.pytorch import torch


def contest_of(folder, kind):
    pd.DataFrame(zip(*topics(200), strict=True), columns=["text", "label"]).to_csv(folder / "rows.csv", index=False)
    model = ModelFolder(str(make_checkpoint(folder / "model", kind)))
    return FineTune.of_file(folder / "rows.csv", Columns("first", "last"), 16, model, quick=True)


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contest")
    contest, setting = contest_of(folder, "bert"), Setting(folder / "model", "cpu", "fp32", quick=True)
    return contest, setting, contest.reference(setting)


def faults(contest, setting, reference, engine):
    (way,) = contest.entrants[engine].ways(contest, setting)
    for _ in range(2):
        way.reset()
        result = way.run()
    errors = contest.errors(way.evidence(result), reference)
    return [name for name, bound in contest.bounds(setting).items() if not errors[name] <= bound]


@pytest.mark.parametrize("engine", ["hotloop", "transformers"])
def test_an_engine_agrees(engine, held):
    assert faults(*held, engine) == []


@pytest.mark.gpu
@pytest.mark.parametrize("engine", FineTune.entrants)
def test_an_engine_agrees_on_the_gpu(engine, held):
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch cannot use the GPU")
    contest, setting, reference = held
    assert faults(contest, replace(setting, device="cuda", precision="bf16"), reference, engine) == []


def test_with_one_batch_and_no_dropout_the_steps_are_the_same(tmp_path):
    folder = make_checkpoint(tmp_path, "bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    contest, found = FineTune(topics(12)[0], np.arange(12, dtype=np.int32) % 3, 16, "synthetic"), []
    for engine in ("hotloop", "transformers"):
        (way,) = contest.entrants[engine].ways(contest, Setting(folder, "cpu", "fp32", quick=True))
        way.reset()
        found.append(way.evidence([way.run() for _ in range(5)][-1]))
    assert found[0] == pytest.approx(found[1], rel=1e-4)


def test_half_an_epoch_is_noticed(held):
    contest, *others = held
    assert "movement" in faults(
        replace(contest, texts=contest.texts[:100], codes=contest.codes[:100]), *others, "hotloop"
    )


def test_a_decoder_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a decoder"):
        contest_of(tmp_path, "gpt2")
