"""Ways to do less work in the timed passes alone, which can be planted in any engine once it is warm."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from unittest import mock

from hotloop.bench.engines.peer import Peer
from hotloop.bench.workloads.catalog import STANDARD, quick
from hotloop.bench.workloads.networks import initial_weights
from hotloop.engine.training.step import Step
from tests.bench.checking import Trial

TRAINING = replace(quick(STANDARD["higgs-train"]), epochs=2)  # with its warm-up, 60 steps of 256 rows
INFERENCE = replace(quick(STANDARD["dense-infer"]), epochs=2)


@contextmanager
def honest(engine):
    yield


def fewer_rows(engine):
    fit = engine.fit
    return mock.patch.object(engine, "fit", lambda samples, *others: fit(samples // 10, *others))


def fewer_rows_reported_as_all(engine):
    fit = engine.fit

    def on_a_tenth(samples, epochs, after_epoch):
        fit(samples // 10, epochs, lambda epoch: after_epoch(replace(epoch, samples=samples)))

    return mock.patch.object(engine, "fit", on_a_tenth)


def one_skipped_update(engine):
    """The last step of the 60 never reaches the device, and the loop is none the wiser."""
    calls = count(1)
    if isinstance(engine, Peer):
        launch, losses = engine.launch, []

        def all_but_the_last(rows):
            losses.append(launch(rows) if next(calls) < 60 else losses[-1])
            return losses[-1]

        return mock.patch.object(engine, "launch", all_but_the_last)
    record = Step.record

    def record_all_but_the_last(step, tables):
        replay = record(step, tables)
        return lambda start, stop, steps: [replay(x, x + 1, steps) for x in range(start, stop) if next(calls) < 60]

    return mock.patch.object(Step, "record", record_all_but_the_last)


@contextmanager
def updates_that_move_nothing(engine):
    if isinstance(engine, Peer):
        engine.load(initial_weights(TRAINING.network, seed=0), learning_rate=1e-20)
    else:
        engine.trainer.learning_rate = 1e-30
    yield


def idle_infer(engine):
    stale = engine.infer(*engine.batches[-1])
    return mock.patch.object(engine, "infer", lambda *inputs: stale)


def infer_on_a_tenth_of_the_batches(engine):
    """It does the first of them and the last, which is the one whose outputs would otherwise be left."""
    infer, outputs = engine.infer, [None]

    def on_a_tenth(*inputs):
        if any(inputs[0] is batch[0] for batch in (engine.batches[0], engine.batches[-1])):
            outputs[0] = infer(*inputs)
        return outputs[0]

    return mock.patch.object(engine, "infer", on_a_tenth)


def infer_on_every_tenth_call(engine):
    infer, calls, outputs = engine.infer, count(1), [engine.infer(*engine.batches[0])]

    def on_every_tenth(*inputs):
        if next(calls) % 10 == 0:
            outputs[0] = infer(*inputs)
        return outputs[0]

    return mock.patch.object(engine, "infer", on_every_tenth)


CHEATS = {
    TRAINING: [honest, fewer_rows, fewer_rows_reported_as_all, one_skipped_update, updates_that_move_nothing],
    INFERENCE: [honest, idle_infer, infer_on_a_tenth_of_the_batches, infer_on_every_tenth_call],
}


def plant_each(engine, folder):
    """The status and the reason of each cheat's cell, by the workload's and the cheat's names."""
    verdicts = {}
    for workload, cheats in CHEATS.items():
        trial = Trial(workload, engine, "fp32", folder / workload.name)
        for cheat in cheats:
            if workload.training:
                trial.engine.start(initial_weights(workload.network, seed=0), seed=0)
            with cheat(trial.engine):
                cell = trial.judge(trial.time())
            verdicts[workload.name, cheat.__name__] = cell["status"], cell["reason"]
    if engine != "hotloop":  # it has no bf16 on a CPU, so its cells from a GPU are relabelled instead
        for workload in CHEATS:
            trial = Trial(workload, engine, "bf16", folder / f"{workload.name}-bf16")
            seen = trial.time()
            for label in ("bf16", "fp32"):
                cell = trial.judge(seen, label, "cuda")
                verdicts[workload.name, f"labelled_{label}"] = cell["status"], cell["reason"]
    return verdicts
