"""The engines of `bench ensemble` do the same work, and one that does less is noticed."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from hotloop.bench.contests.contest import Setting
from hotloop.bench.contests.ensemble.contest import EnsembleTrain
from hotloop.bench.contests.ensemble.reference import ReferencePack
from hotloop.bench.contests.ensemble.work import QUICK, Work

WORK = Work.draw(QUICK)
CONTEST = EnsembleTrain(WORK)
CPU = Setting(Path(), "cpu", "fp32", quick=True)
BF16 = replace(CPU, precision="bf16")
reference = cache(CONTEST.reference)


def evidence_of(way):
    """Of a second run, so that it shows a reset that leaves something."""
    for _ in range(2):
        way.reset()
        result = way.run()
    return way.evidence(result)


def faults(evidence, setting=CPU):
    errors = CONTEST.errors(evidence, reference(setting))
    return [name for name, bound in CONTEST.bounds(setting).items() if not errors[name] <= bound]


def faults_of(engine, folder=None, setting=CPU):
    (way,) = CONTEST.entrants[engine].ways(CONTEST, setting)
    return faults(evidence_of(way), setting)


@pytest.mark.parametrize("engine", ["hotloop", "torch-tuned", "jax"])
def test_an_engine_agrees(engine, with_engine):
    assert with_engine(faults_of, engine) == []


def test_bf16_passes_only_as_bf16_and_with_all_its_iterations():
    pytest.importorskip("torch")
    honest, short = (
        evidence_of(*CONTEST.entrants["torch-eager"].ways(EnsembleTrain(work), BF16))
        for work in (WORK, replace(WORK, iterations=4))
    )
    assert faults(honest, BF16) == []
    assert "first matrices" in faults(honest) and "first matrices" in faults(short, BF16)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["hotloop", "torch-tuned"])
def test_an_engine_agrees_on_the_gpu(engine, with_engine):
    if engine != "hotloop" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this build of PyTorch cannot use the GPU")
    assert faults_of(engine, setting=replace(BF16, device="cuda")) == []


def alike(values):
    return np.full_like(values, np.median(values))


def without_the_last_member():
    fewer = {name: getattr(WORK, name)[:-1] for name in ("rows", "rates", "decays", "dropouts")}
    return fewer | {"weights": [x[:-1] for x in WORK.weights]}


CHEATS = {
    "fewer members": (without_the_last_member(), "first matrices"),
    "an idle member": ({"rates": WORK.rates * [1, 1, 1, 0]}, "movement"),
    "fewer iterations": ({"iterations": 4}, "first matrices"),
    "one rate": ({"rates": alike(WORK.rates)}, "first others"),
    "one decay": ({"decays": alike(WORK.decays)}, "first matrices"),
    "the same rows": ({"rows": WORK.rows[[0] * QUICK.members]}, "first loss"),
    "no dropout": ({"dropouts": 0 * WORK.dropouts}, "losses"),
    "one dropout": ({"dropouts": alike(WORK.dropouts)}, "first matrices"),
    "fewer steps": ({"rows": WORK.rows[:, : -QUICK.batch]}, "steps"),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_fails_even_the_bounds_of_bf16(cheat):
    changes, fault = CHEATS[cheat]
    assert fault in faults(evidence_of(ReferencePack(replace(WORK, **changes), "cpu").way()), BF16)


def test_a_cheat_in_the_timed_program_alone_is_noticed():
    cheat = evidence_of(ReferencePack(replace(WORK, iterations=4), "cpu").way())
    honest = reference(CPU).first_steps_without_dropout
    assert "first matrices" in faults(replace(cheat, first_steps_without_dropout=honest), BF16)


def test_the_commands(bench):
    assert bench("ensemble --quick --device cpu --engines hotloop --runs 1")[0] == 0
    status, output, _ = bench("report", *Path("benchmarks/results").iterdir())
    assert status == 0 and "on synthetic rows, with 4 members of 16-48-48-48-1" in output
    status, output, _ = bench("profile ensemble-train --quick --device cpu")
    assert status == 0 and "ensemble-train in fp32: 4 members" in output and "matmul" in output
