"""The sum of gradients over GPUs, as far as one rank can show it: its buckets, and its place in the step."""

from functools import partial

import pytest

from hotloop import nn
from hotloop.backends.cuda.runtime import buckets
from hotloop.distributed import SINGLE_PROCESS
from hotloop.optim import SGD
from tests.support.bounds import assert_identical
from tests.support.models import TwoTables, small_data, small_network, tagged_tokens
from tests.support.runs import dense, outcome, transformer


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr(buckets, "_LEAST_BYTES", 1)


class EagerDoubling:
    """For the interpreter: doubles each bucket at the first moment that it may. Ids are gathered, so they stay."""

    def warm_up(self, arrays):
        pass

    def start(self, array):
        if array.dtype.kind == "f":
            array *= 2

    def finish(self):
        pass


def double_each_bucket(setting, monkeypatch):
    monkeypatch.setattr(SINGLE_PROCESS, "sums_gradients", True)
    gpu = type(setting.backend().gpu)
    if setting.place == "interpreted":
        monkeypatch.setattr(gpu, "collective", lambda *_: EagerDoubling(), raising=False)
        monkeypatch.setattr(gpu, "aside", lambda _, launch: launch() or (lambda: None))
        return
    import cupy

    from hotloop.backends.cuda.runtime.collective import Collective

    def all_reduce(collective, array, by_nccl=Collective.all_reduce):
        by_nccl(collective, array)
        if array.dtype.kind != "f":
            return
        with collective.stream:
            for factor in (2, *(4, 0.25) * 20):  # slow, so that an update which does not wait gets there first
                cupy.multiply(array, cupy.float32(factor), out=array)

    monkeypatch.setattr(Collective, "all_reduce", all_reduce)


def assert_doubled(trainer_at, data, double):
    """With half the rate, doubled gradients give the same weights, exactly."""
    results = []
    for rate, factor in ((2**-4, 1), (2**-5, 2)):
        trainer = trainer_at(SGD(rate))
        _, gradients = trainer.gradients(**data)
        trainer.fit(**data, epochs=2)
        results.append({f"gradient {name}": x / factor for name, x in gradients.items()} | trainer.parameters())
        if factor == 1:
            double()
    assert_identical(*results)


def test_a_collective_that_doubles_each_bucket_doubles_every_gradient(cuda_setting, monkeypatch):
    on_gpu = cuda_setting.place == "gpu"  # where the backward pass must last long enough for a race to show
    model = nn.Sequential(*[nn.Dense(1024, "tanh")] * 3, nn.Dense(1)) if on_gpu else small_network()
    X, y = small_data(8192 if on_gpu else 32)
    options = {"batch_size": len(X), "deterministic": True, "capture": on_gpu}
    trainer_at = partial(cuda_setting.trainer, model, "huber", **options)
    assert_doubled(trainer_at, {"X": X, "y": y}, partial(double_each_bucket, cuda_setting, monkeypatch))


def test_the_same_for_sparse_tables(cuda_setting, monkeypatch):
    X, y = tagged_tokens(4)
    options = {"deterministic": True, "capture": cuda_setting.place == "gpu"}
    trainer_at = partial(cuda_setting.trainer, TwoTables(), "huber", **options)
    assert_doubled(trainer_at, {"X": X, "y": y}, partial(double_each_bucket, cuda_setting, monkeypatch))


@pytest.mark.gpu
def test_the_same_for_a_transformer(monkeypatch):
    from tests.support.settings import Setting

    setting, (trainer, data) = Setting("gpu", "bf16"), transformer()
    trainer_at = partial(setting.trainer, trainer.model, trainer.loss, deterministic=True)
    assert_doubled(trainer_at, data, partial(double_each_bucket, setting, monkeypatch))


@pytest.mark.gpu
def test_nccl_with_one_rank_matches_the_plain_step(monkeypatch):
    results = []
    for sums in (False, True):
        monkeypatch.setattr(SINGLE_PROCESS, "sums_gradients", sums)
        trainer, data = dense(dropout=0.2, device="cuda", deterministic=True)
        results.append(outcome(trainer, trainer.fit(**data, epochs=3)))
    assert trainer._backend.gpu._collective is not None
    assert_identical(*results)


def test_buckets_cover_the_gradient_and_start_before_the_backward_pass_ends(cuda_setting):
    trainer = cuda_setting.trainer(nn.Sequential(*[nn.Dense(128, "relu")] * 4, nn.Dense(1)))
    loop, examples, _ = trainer._training(*small_data(), None)
    launches, store = loop.prepare(examples, epochs=1).gradient.launches, loop.network.store
    spans = store.spans("gradient")
    found = buckets.buckets_of(launches, spans, row_bytes=1024)
    rows = range(len(store.families["gradient"]))
    assert [row for bucket in reversed(found) for row in rows[bucket.rows]] == [*rows]
    assert len(found) == 4 and found[0].after < found[1].after < found[-1].after
    for bucket in found:
        later = {x.name for launch in launches[bucket.after + 1 :] for x in launch.buffers}
        assert not any(bucket.rows.start <= spans[name].start < bucket.rows.stop for name in later & spans.keys())
