"""Rows that pass through the device in blocks."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import hotloop as hl
from hotloop import nn
from hotloop.data.mapped import as_bytes
from hotloop.engine.feeds.blocks import Blocks
from hotloop.errors import InputError
from hotloop.optim import SGD, Adam
from tests.support.bounds import assert_close, assert_identical, bound
from tests.support.models import Probe, row_table
from tests.support.runs import dense, outcome, python

HIGGS = Path(__file__).parents[4] / "shared" / "data" / "higgs"


def steps_of_rows(trainer, rows, **options):
    """The step of an epoch that met each row. The rate is the step's number, and a row's gradient is -1."""
    before, first = trainer.build(rows).parameters()["table"][:, 0], trainer._loop.steps if trainer._loop else 0
    trainer.fit(np.eye(rows), -np.ones(rows), **options)
    assert "streaming" in trainer.describe()
    return trainer.parameters()["table"][:, 0] - before, first


def assert_each_row_once(trainer, rows, batch):
    steps = np.arange(rows) // batch
    sizes, orders = np.bincount(steps)[steps], []
    for shuffle in (True, True, False):
        rises, first = steps_of_rows(trainer, rows, shuffle=shuffle)
        expected = (first + 1 + steps) / sizes
        assert_close(np.sort(rises), np.sort(expected), bound(trainer))
        orders.append(np.argsort(rises.round(3), kind="stable").tolist())
    assert_close(rises, expected, bound(trainer))
    assert orders[0] != orders[1]


def probe(rows, batch, block_steps, make=hl.Trainer):
    budget = 2 * block_steps * batch * 4 * (rows + 1)
    return make(row_table(1), Probe(), SGD(1e4, warmup_steps=10_000), batch_size=batch, memory_budget=budget, seed=0)


@pytest.mark.parametrize(
    ("rows", "batch", "steps"), [(65, 8, 1), (64, 8, 3), (9, 1, 4), (1301, 32, 20), (1500, 300, 2)]
)
def test_every_row_is_used_once_an_epoch(rows, batch, steps):
    assert_each_row_once(probe(rows, batch, steps), rows, batch)


def test_each_backend_draws_the_same_batches(exact_setting):
    rises = [steps_of_rows(probe(37, 8, 2, make), 37)[0] for make in (exact_setting.trainer, hl.Trainer)]
    assert_close(*rises, bound(exact_setting))


@pytest.mark.gpu
def test_no_block_is_overwritten_in_use_or_used_before_it_arrives():
    """Steps that are slower than the copies, and then quicker."""
    generator = np.random.default_rng(0)
    X = generator.standard_normal((400_000, 28), np.float32)
    for width, batch in ((2048, 500), (8, 20_000)):
        results = []
        for budget in (None, X.nbytes // 8):
            model = nn.Sequential(nn.Dense(width, "relu"), nn.Dense(1))
            options = {"batch_size": batch, "seed": 0, "device": "cuda", "deterministic": True, "memory_budget": budget}
            trainer = hl.Trainer(model, **options)
            results.append(outcome(trainer, trainer.fit(X, X[:, 0] * X[:, 1], epochs=2, shuffle=False)))
        assert_identical(*results)


def test_the_ranks_read_their_own_rows_and_all_of_them():
    blocks = Blocks(10_007, 100, 12)
    for key in (5, None):
        blocks.arrange(key)
        rows = [
            blocks.rows(block, places, slice(0, blocks.size(block, places)))
            for block in dict.fromkeys(map(blocks.holding, range(blocks.steps)))
            for places in (range(34), range(34, 68), range(68, 100))
        ]
        assert np.array_equal(np.sort(np.concatenate(rows)), np.arange(10_007))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda X: X.astype(">f8")], ids=["C", "F", "float64"])
def test_a_streamed_file_in_its_own_order_gives_the_resident_model(form, tmp_path, capsys):
    resident, data = dense()
    for name, array in data.items():
        np.save(tmp_path / name, form(array))
    files = {name: np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in data}
    streamed = dense(memory_budget="2kB")[0]
    expected = outcome(resident, resident.fit(**data, epochs=2, shuffle=False))
    assert_identical(outcome(streamed, streamed.fit(**files, epochs=2, shuffle=False, verbose=True)), expected)
    assert "streaming 2.83 KB of rows from a file in 4 blocks" in capsys.readouterr().err
    assert np.array_equal(streamed.predict(files["X"]), resident.predict(data["X"]))


def test_changes_to_a_private_map_are_trained_on_and_kept(tmp_path):
    (first, data), second = dense(memory_budget=2000), dense(memory_budget=2000)[0]
    np.save(tmp_path / "X", np.zeros_like(data["X"]))
    private = np.load(tmp_path / "X.npy", mmap_mode="c")
    private[...] = data["X"]
    assert_identical(outcome(first, first.fit(**data | {"X": private})), outcome(second, second.fit(**data)))


def test_data_streams_by_itself_only_if_it_does_not_fit(monkeypatch):
    for room, streams in ((3000, False), (2000, True)):
        trainer, data = dense()
        monkeypatch.setattr(trainer._backend, "room_for_data", lambda room=room: room)
        trainer.fit(**data)
        assert ("streaming" in trainer.describe()) == streams


def sorted_and_resident_aucs(X, y, test_X, test_y, model, **options):
    order, aucs = np.argsort(y, kind="stable"), []
    for rows, budget in ((order, (X.nbytes + 4 * len(y)) // 10), (slice(None), None)):
        optimizer = Adam(3e-3, schedule="cosine")
        trainer = hl.Trainer(model, "binary_cross_entropy", optimizer, seed=0, memory_budget=budget, **options)
        trainer.fit(X[rows], y[rows], epochs=6)
        aucs.append(roc_auc_score(test_y, trainer.predict(test_X)))
    return aucs


def test_rows_sorted_by_label_train_as_well_as_resident_ones():
    X = np.random.default_rng(0).standard_normal((24_000, 6), np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + 0.5 * X[:, 5] > 0
    model = nn.Sequential(nn.Dense(16, "relu"), nn.Dense(1))
    streamed, resident = sorted_and_resident_aucs(X[4000:, :5], y[4000:], X[:4000, :5], y[:4000], model, batch_size=100)
    assert resident > 0.9 and abs(streamed - resident) < 0.01


@pytest.mark.gpu
@pytest.mark.skipif(not HIGGS.exists(), reason="needs the HIGGS sample")
def test_higgs_sorted_by_label_reaches_the_resident_auc():
    train, test = (np.loadtxt(HIGGS / f"{name}.csv.gz", np.float32, delimiter=",") for name in ("train", "test"))
    X, test_X = ((rows[:, 1:] - train[:, 1:].mean(0)) / train[:, 1:].std(0) for rows in (train, test))
    model = nn.Sequential(nn.Dense(1024, "relu"), nn.Dense(1024, "relu"), nn.Dense(1))
    streamed, resident = sorted_and_resident_aucs(
        X, train[:, 0], test_X, test[:, 0], model, batch_size=512, device="cuda"
    )
    assert resident > 0.75 and abs(streamed - resident) < 0.01


CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[2]),) * 2)
import numpy as np, hotloop as hl
rows = np.load(sys.argv[1], mmap_mode="r")
trainer = hl.Trainer(hl.nn.Dense(1), optimizer=hl.optim.SGD(0.1), batch_size=1024, seed=0)
(epoch,) = trainer.fit(rows, rows[:, 0])
error = float(abs(trainer.predict(rows)[-1000:, 0] - rows[-1000:, 0]).max())
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"peak": peak * 1024, "error": error, "streamed": "streaming" in trainer.describe()}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps and measures memory as Linux does")
def test_a_file_four_times_the_cap_on_memory_trains_in_as_much_as_a_small_one(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each thread has a large buffer
    cap, piece, peaks = 160 << 20, np.random.default_rng(0).standard_normal((1 << 14, 256), np.float32), []
    for size in (cap // 2, 4 * cap):
        path = tmp_path / "rows.npy"
        header = np.lib.format.header_data_from_array_1_0(piece) | {"shape": (size // piece[0].nbytes, 256)}
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines([piece.data] * (size // piece.nbytes))
        result = python("-c", CAPPED, path, cap)
        path.unlink()
        assert result.returncode == 0, result.stderr
        report = json.loads(result.stdout)
        assert report["streamed"] and report["error"] < 1e-3
        peaks.append(report["peak"])
    assert peaks[1] < cap and peaks[1] - peaks[0] < 0.05 * (4 * cap - cap // 2)


def test_a_bad_value_far_into_the_data_is_named_before_training(monkeypatch):
    monkeypatch.setattr("hotloop.data.mapped.PIECE_BYTES", 28 * 40)
    for name, message in (("X", r"X\[80:101\] must hold finite .* row 10, column 0"), ("y", r"y\[80:101\] must hold")):
        trainer, data = dense(memory_budget=2000)
        data[name][90] = np.nan
        with pytest.raises(InputError, match=message):
            trainer.fit(**data)


def test_budgets():
    assert [as_bytes(size, "") for size in (5, 2e9, "1.5 GB", "512MiB", "3k")] == [5, 2e9, 1.5e9, 512 << 20, 3000]
    for size in (0, -1, "lots", True, float("nan")):
        with pytest.raises(InputError, match="memory_budget must be a number of bytes"):
            dense(memory_budget=size)
    trainer, data = dense(memory_budget=100)
    with pytest.raises(InputError, match="must hold two batches, which take 896 bytes, got 100"):
        trainer.fit(**data)
