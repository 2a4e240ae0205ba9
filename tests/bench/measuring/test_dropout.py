"""The same-work check of the CPU's workloads, where each engine draws its own masks."""

from dataclasses import replace

import pytest

from hotloop.bench.workloads.catalog import FOR_A_CPU, quick

WORKLOAD = replace(quick(FOR_A_CPU["table-default"]), epochs=1)


def faults(trial):
    return trial.judge(trial.time())["reason"]


@pytest.mark.parametrize("engine", ["hotloop", "torch-eager"])
def test_an_engine_with_the_same_rate_agrees(trial, engine):
    assert not faults(trial(WORKLOAD, engine))


@pytest.mark.parametrize("share", [0, 0.5])
def test_less_dropout_fails(trial, monkeypatch, share):
    functional = pytest.importorskip("torch").nn.functional
    dropout = functional.dropout
    monkeypatch.setattr(functional, "dropout", lambda x, rate: dropout(x, share * rate))
    assert faults(trial(WORKLOAD, "torch-eager")).startswith("error of the dropout")
