"""Sparse tables: an update changes the rows that its batches looked up, and nothing passes over the others."""

from dataclasses import dataclass

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.backends.cuda.launches import Buffer
from hotloop.compiler.cost import work_of
from hotloop.engine import parameters
from hotloop.engine.training import loop
from hotloop.errors import DivergedError, FileError, InputError
from hotloop.ir import DType
from hotloop.ops.tensor import constant
from hotloop.optim import SGD, Adam, AdamW, Muon, Optimizer
from hotloop.storage.model_file import read_model, write_model
from tests.support.bounds import BOUNDS, assert_close, assert_identical, bound
from tests.support.models import Probe, Traced, TwoTables, tagged_tokens
from tests.support.runs import outcome, sparse, transformer

X, y = tagged_tokens()
TABLES = ("vectors.weight", "biases.weight")


def movement(trainer, X=X, y=y, **options):
    start = trainer.build().parameters()
    history = trainer.fit(X, y, **options)
    return {name: x - start.get(name, 0) for name, x in outcome(trainer, history).items()}


def twins(setting, optimizer, width=6, **options):
    """Plain SGD leaves a row with no gradient alone, so with it a sparse table must train as a dense one does."""
    options = {"batch_size": 8} | options
    dense = hl.Trainer(TwoTables(width=width, sparse=False), optimizer=optimizer, seed=0, **options)  # on the CPU
    return setting.trainer(TwoTables(width=width), optimizer=optimizer, **options), dense


@pytest.mark.parametrize(
    "options",
    [{}, {"width": 100}, {"deterministic": True}, {"accumulate": 2, "average": 0.8}],
    ids=["narrow", "wide", "deterministic", "accumulated and averaged"],
)
def test_clipped_sgd_gives_the_weights_of_a_dense_table(options, exact_setting):
    actual, expected = map(movement, twins(exact_setting, SGD(0.5, clip_norm=0.5), **options))
    assert_close(actual, expected, bound(exact_setting, "model"))


def test_gradients_are_those_of_a_dense_table_and_leave_no_trace(default_setting):
    trainers = twins(default_setting, SGD(0.5))
    actual, expected = (x.gradients((X[0][:7],), y[:7])[1] for x in trainers)
    assert_close(actual, expected, bound(default_setting, "model"))
    assert_close(*map(movement, trainers), bound(default_setting, "model"))


def test_adam_matches_pytorchs_sparse_adam(exact_setting):
    """PyTorch adds epsilon before it corrects the bias, so epsilon is too small to count here."""
    from tests.support.pytorch import functional, tensors, torch

    trainer = exact_setting.trainer(TwoTables(), optimizer=Adam(0.05, epsilon=1e-14), batch_size=8)
    start = trainer.build().parameters()
    weights = tensors(start)
    optimizers = [
        torch.optim.SparseAdam([weights[name] for name in TABLES], 0.05, eps=1e-14),
        torch.optim.Adam([weights["head.weight"], weights["head.bias"]], 0.05, eps=1e-14),
    ]
    for first in [0, 8, 16] * 2:
        ids = torch.tensor(X[0][first : first + 8], dtype=torch.int64)
        own, by_place = (
            functional.embedding(x, weights["vectors.weight"], sparse=True) for x in (ids, torch.arange(3))
        )
        outputs = torch.tanh(own * by_place) @ weights["head.weight"] + weights["head.bias"]
        outputs = outputs + functional.embedding(ids, weights["biases.weight"], sparse=True)
        (outputs[..., 0] - torch.tensor(y[first : first + 8])).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    moved = movement(trainer, epochs=2, shuffle=False)
    expected = {name: x.detach().numpy() - start[name] for name, x in weights.items()}
    assert_close({name: moved[name] for name in expected}, expected, bound(exact_setting, "model"))


@dataclass(frozen=True)
class Tally(Optimizer):
    """Whatever the gradient, a row moves by the number of updates that have touched it."""

    slots = ("touches",)

    def direction(self, gradient, state, step):
        return -(state[0] + 1), [state[0] + 1]


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_rule_meets_each_touched_row_once_and_no_other(accumulate, default_setting):
    """The lengths differ, so that batches have dead rows. These look up ids too."""
    lines = [[7, 7, 9, 7], [9], [3, 20], [7], [20, 20, 39]]
    trainer = default_setting.trainer(TwoTables(), optimizer=Tally(1.0), batch_size=2, accumulate=accumulate)
    moved = movement(trainer, (lines,), [np.zeros(len(x)) for x in lines], shuffle=False)
    touches = np.zeros(40)
    for first in range(0, len(lines), 2 * accumulate):
        touches[list({token for line in lines[first : first + 2 * accumulate] for token in line})] += 1
    assert (moved["biases.weight"][:, 0].round() == touches * (touches + 1) / 2).all()


@pytest.mark.parametrize("optimizer", [AdamW(0.1, weight_decay=0.5, l1=0.01), SGD(0.1, momentum=0.9), Muon(0.1)])
def test_a_table_whose_rows_are_all_touched_trains_as_a_dense_one(optimizer):
    ids = np.tile(np.arange(5), (6, 1))
    data = (ids,), np.sin(ids + np.arange(6)[:, None])
    trainers = (hl.Trainer(TwoTables(5, 6, x), optimizer=optimizer, batch_size=2, seed=0) for x in (True, False))
    assert_close(*(movement(x, *data, epochs=2) for x in trainers), BOUNDS["ieee"]["model"])


@pytest.mark.parametrize(("count", "width"), [(1, 1), (1, 3), (9, 1)])
def test_a_model_that_is_one_small_table(count, width, default_setting):
    ids = np.arange(3)[:, None] % count
    options = {"optimizer": SGD(0.5, clip_norm=0.5), "batch_size": 1, "seed": 0}
    trainers = (
        default_setting.trainer(nn.Lookup(count, width, sparse=True), **options),
        hl.Trainer(nn.Lookup(count, width), **options),
    )
    assert_close(*(movement(x, (ids,), np.ones((3, 1, width))) for x in trainers), bound(default_setting))


@pytest.mark.parametrize("width", [3, 80])
def test_an_id_that_repeats_across_columns_is_updated_once(width, default_setting):
    ids = np.array([[4, 4, 1], [2, 4, 1], [0, 2, 2]])
    trainer = default_setting.trainer(nn.Lookup(6, width, sparse=True), optimizer=Tally(1.0), batch_size=2)
    moved = movement(trainer.build({"ids": ids}), {"ids": ids}, np.zeros((3, 3 * width)), shuffle=False)
    assert (moved["weight"].round() == np.array([[1], [1], [3], [0], [1], [0]])).all()


def test_a_frozen_table_keeps_its_weights_and_has_no_state(tmp_path):
    trainer, data = sparse(frozen="vectors")
    moved = movement(trainer, **data, checkpoint=tmp_path / "run")
    assert not moved["vectors.weight"].any() and moved["biases.weight"].any()
    assert [name for name in read_model(tmp_path / "run").tensors if "vectors" in name] == ["parameter/vectors.weight"]


def test_the_average_is_what_predicts_and_is_saved(exact_setting, monkeypatch, tmp_path):
    monkeypatch.setattr(parameters, "_ELEMENTS_IN_A_PIECE", 100)
    results = []
    for trainer in twins(exact_setting, SGD(0.5), average=0.9):
        trainer.predict(X)  # compiled before there is an average
        trainer.fit(X, y)
        trainer.save(tmp_path / "model")
        loaded = hl.load(tmp_path / "model", model=trainer.model)
        gradient = trainer.gradients((X[0][:8],), y[:8])[1]["vectors.weight"]
        results.append({"outputs": trainer.predict(X), "loss": trainer.mean_loss(X, y), "gradient": gradient})
        assert_close(loaded.predict(X), results[-1]["outputs"], bound(exact_setting, "model"))
    assert_close(*results, bound(exact_setting, "model"))


def test_the_best_epoch_comes_back(exact_setting):
    """The validation targets lie part of the way to those of training."""
    trainer = exact_setting.trainer(TwoTables(), optimizer=SGD(0.5), batch_size=12, average=0.7)
    on_the_way, seen = 0.6 * trainer.predict(X)[..., 0] + 0.4 * y, []
    history = trainer.fit(X, y, 4, validation=(X, on_the_way), on_epoch=lambda _: seen.append(trainer.parameters()))
    best = np.argmin([epoch.validation_loss for epoch in history])
    assert 0 < best < 3
    assert_close(trainer.parameters(), seen[best], bound(exact_setting))


@pytest.mark.parametrize("average", [None, 0.7])
def test_a_snapshot_holds_whichever_rows_change_after_it(average, native_exact_setting):
    """The first fit compiles a step that keeps no rows. The last touches only some."""
    trainer = native_exact_setting.trainer(TwoTables(), optimizer=SGD(0.5), batch_size=4, average=average)
    trainer.fit(X, y)
    with trainer._loop.update.weights.snapshots() as take_snapshot:
        for _ in range(2):
            snapshot, expected = take_snapshot(), trainer.parameters()
            trainer.fit((X[0][:8],), y[:8], epochs=2)
            assert_close(dict(snapshot), expected, BOUNDS["ieee"]["op"] if average else 0.0)


@pytest.mark.parametrize("spoil", ["by weights that are set", "by diverging"])
def test_the_best_epoch_outlives_a_spoiled_table(spoil):
    (trainer, data), seen = sparse(), []

    def on_epoch(epoch):
        seen.append(trainer.parameters())
        if spoil == "by diverging":
            trainer.learning_rate = 1e30
        else:
            trainer.set_parameters({"biases.weight": np.full((40, 1), 1e30)})

    with pytest.raises(DivergedError):
        trainer.fit(**data, epochs=3, validation=(X, y), on_epoch=on_epoch)
    assert_identical(trainer.parameters(), seen[0])
    trainer.learning_rate = 0.01
    assert trainer.fit(**data)[0].loss < 5


@pytest.mark.parametrize("options", [{"average": None}, {"accumulate": 2}])
def test_a_run_gives_the_same_bits_however_it_is_interrupted(options, native_default_setting, monkeypatch, tmp_path):
    monkeypatch.setitem(loop._MOST_STEPS_PER_LOOK, native_default_setting.device, 2)
    options = options | native_default_setting.options | {"deterministic": True}
    whole, data = sparse(**options)
    data |= {"epochs": 4, "validation": (X, 0.7 * whole.predict(X)[..., 0] + 0.3 * y)}
    history = whole.fit(**data)
    expected = outcome(whole, history)
    assert history[-1].validation_loss > min(epoch.validation_loss for epoch in history)

    data["checkpoint"] = tmp_path / "run"
    sparse(**options)[0].fit(**data, on_epoch=lambda epoch: True)
    whole.fit(**data, resume=True, on_epoch=lambda epoch: epoch.epoch == 3)  # whose count of updates goes back
    last = sparse(**options)[0]
    assert_identical(outcome(last, last.fit(**data, resume=True)), expected)


def test_a_checkpoint_without_its_stamps_is_refused(tmp_path):
    trainer, data = sparse()
    trainer.fit(**data, checkpoint=tmp_path / "run")
    file = read_model(tmp_path / "run")
    del file.tensors["averaged_until/biases.weight"]
    write_model(file.path, file.kind, file.header, file.tensors)
    with pytest.raises(FileError, match="its averaged_until arrays are not those of its model"):
        trainer.fit(**data, checkpoint=tmp_path / "run", resume=True)


def test_the_work_of_a_run_does_not_grow_with_the_table(native_default_setting, monkeypatch):
    """Neither in the graphs that are compiled, nor in what the host reads, writes and fills in a later `fit`."""

    def work(count):
        optimizer = AdamW(0.01, clip_norm=1.0)
        trainer = native_default_setting.trainer(TwoTables(count), optimizer=optimizer, accumulate=2, average=0.9)
        backend, sizes = trainer._backend, []

        def watch(name, size):
            method = getattr(backend, name)
            monkeypatch.setattr(backend, name, lambda x, *rest: sizes.append(size(x)) or method(x, *rest))

        watch("compile", work_of)
        trainer.fit(X, y, validation=(X, y))
        for name in ("read", "write", "fill"):
            watch(name, lambda array: array.size)
        trainer.fit(X, y, epochs=3, validation=(X, y), on_epoch=lambda _: trainer.predict(X) is None)
        return sizes

    assert work(1000) == work(3000)


@dataclass(frozen=True)
class LastAndOwn(nn.Layer):
    """Each id's row, plus the table's last row."""

    count: int

    def forward(self, scope, ids):
        table = scope.parameter("table", (self.count, 64), 0.0, sparse=True)
        return ops.take(table, ids) + ops.take(table, constant(self.count - 1, DType.INT))


def test_rows_beyond_32_bit_offsets(cuda_setting, monkeypatch):
    """The interpreter gets the same code for a small table."""
    count = 2**25 + 8 if cuda_setting.place == "gpu" else 16
    if cuda_setting.place != "gpu":
        monkeypatch.setattr(Buffer, "needs_long_offsets", True)
    elif cuda_setting.backend().gpu.free_bytes() < 20e9:
        pytest.skip("needs 20 GB on the GPU")
    trainer = cuda_setting.trainer(LastAndOwn(count), Probe(), SGD(4.0))
    trainer.fit({"ids": np.array([1, count - 2, count - 2, count - 3])}, -np.ones((4, 64)))
    outputs = trainer.predict({"ids": np.array([0, 1, 6, count - 3, count - 2, count - 1])})
    assert (outputs == np.array([[0], [1], [0], [1], [2], [4]]) + 4).all()


def test_generation_reads_the_average(monkeypatch):
    def generated(is_sparse):
        def weight(self, scope):
            return scope.parameter("weight", (self.vocab_size, self.width), nn.normal(0.25), sparse=is_sparse)

        monkeypatch.setattr(nn.Embedding, "weight", weight)
        made, data = transformer()
        trainer = hl.Trainer(made.model, made.loss, SGD(1.0), batch_size=8, average=0.9, seed=0)
        trainer.fit(**data, epochs=2)
        targets = trainer.generate(data["X"][0], start_id=0, end_id=1, max_length=8, temperature=1.0, seed=0)
        return [x.tolist() for x in targets]

    assert generated(True) == generated(False)


class Rowless(Optimizer):
    whole_matrices = True


def table_of(scope, sparse=True):
    return scope.parameter("table", (40, 1), 0.0, sparse=sparse)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda scope, x: x @ table_of(scope), "table is sparse, so only ops.take may read it.* through matmul"),
        (lambda scope, x: x @ (table_of(scope) + table_of(scope, False)), "used with sparse=True and without"),
        (lambda scope, x: x * scope.parameter("gain", (40,), 1.0, sparse=True), r"needs a shape of \(rows, width\)"),
        (lambda scope, x: x @ table_of(scope, "yes"), "sparse must be True or False"),
    ],
)
def test_a_sparse_parameter_that_is_no_table_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        hl.Trainer(Traced(function)).build(40)


def test_a_rule_for_whole_matrices_is_refused_by_name():
    with pytest.raises(InputError, match=r"vectors\.weight is sparse.* Rowless works on whole matrices"):
        hl.Trainer(TwoTables(), optimizer=Rowless()).build()
