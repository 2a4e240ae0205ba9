"""What only a real GPU can show."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import hotloop as hl
from hotloop import nn
from hotloop.errors import InputError
from tests.support.bounds import BOUNDS, assert_close, assert_identical, bound, relative_error
from tests.support.models import small_data, small_network
from tests.support.reference import Reference, assert_matches_oracle
from tests.support.settings import Setting

pytestmark = pytest.mark.gpu


@pytest.fixture
def gpu(monkeypatch):
    return Setting("gpu", "bf16").activate(monkeypatch)


@pytest.fixture(params=["cupy", "torch"])
def upload(request):
    library = pytest.importorskip(request.param)
    if request.param == "cupy":
        return library.asarray
    if not library.cuda.is_available():
        pytest.skip("this PyTorch is built without CUDA")
    return lambda array: library.as_tensor(array, device="cuda")


def test_hotloop_precision_decides_the_arithmetic(monkeypatch):
    X, errors = np.random.default_rng(0).standard_normal((100, 256), np.float32), {}
    for precision in ("bf16", "fp32", "fp32-strict"):
        monkeypatch.setenv("HOTLOOP_PRECISION", precision)
        trainer = hl.Trainer(nn.Dense(256, bias=False), seed=0, device="cuda")
        errors[precision] = relative_error(trainer.predict(X), X.astype(np.float64) @ trainer.parameters()["weight"])
    limits = [BOUNDS[name]["op"] for name in ("ieee", "tf32", "bf16")]
    assert errors["fp32-strict"] < limits[0] < errors["fp32"] < limits[1] < errors["bf16"] < limits[2]


def test_gpu_arrays_train_the_same_model_as_host_arrays(upload, gpu):
    X, y = small_data()
    classes, weights = np.digitize(y[:, 0], [0, 1]), np.arange(32.0)
    host, resident = (gpu.trainer(small_network(3), "cross_entropy", deterministic=True) for _ in range(2))
    host.fit(X, classes, epochs=3, sample_weight=weights)
    strided = upload(np.ascontiguousarray(X.T, np.float64)).T
    resident.fit(strided, upload(classes), epochs=3, sample_weight=upload(weights))
    assert_identical(resident.parameters(), host.parameters())


def test_gpu_input_gives_gpu_output(upload, gpu):
    cupy = pytest.importorskip("cupy")
    X, _ = small_data()
    trainer, guarded = gpu.trainer(small_network()), upload(np.full((40, 1), -7, np.float32))
    first, second = trainer.predict(upload(X)), trainer.predict(upload(-X))
    trainer.predict(upload(X)[1:], out=guarded[4:35])  # neither starts where its allocation does
    assert isinstance(first, cupy.ndarray)
    expected = trainer.predict(X)
    assert np.array_equal(first.get(), expected)
    assert np.array_equal(second.get(), trainer.predict(-X))
    assert np.array_equal(cupy.from_dlpack(guarded).get(), np.pad(expected[1:], [(4, 5), (0, 0)], constant_values=-7))
    with pytest.raises(InputError, match=r"out must be .* on the GPU"):
        trainer.predict(upload(X), out=expected)


def test_bad_values_in_a_gpu_array_are_named(upload, gpu):
    X, y = small_data()
    X[7, 2] = np.nan
    with pytest.raises(InputError, match="nan at row 7, column 2"):
        gpu.trainer(small_network()).fit(upload(X), upload(y))


DETERMINISTIC_RUN = """
import hashlib, json, sys
import numpy as np
import hotloop as hl

X = np.random.default_rng(0).standard_normal((20_000, 28), np.float32)
layers = hl.nn.Dense(512, "relu"), hl.nn.Dropout(0.1), hl.nn.Dense(512, "gelu"), hl.nn.LayerNorm(), hl.nn.Dense(1)
optimizer = hl.optim.Adam(clip_norm=1.0)
trainer = hl.Trainer(hl.nn.Sequential(*layers), "binary_cross_entropy", optimizer, batch_size=3000, seed=0,
                     device="cuda", deterministic=True)
losses = [epoch.loss for epoch in trainer.fit(X, X[:, 0] * X[:, 1] > 0, epochs=20)]
arrays = [*trainer.parameters().values(), trainer.predict(X[:3000])]
digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
frameworks = sorted({"torch", "jax", "tensorflow"} & set(sys.modules))
print(json.dumps({"losses": losses, "digest": digest, "frameworks": frameworks}))
"""


def test_two_deterministic_processes_with_empty_caches_agree_and_import_no_framework(tmp_path):
    def start(name):
        caches = {"HOTLOOP_CACHE": str(tmp_path / name), "TRITON_CACHE_DIR": str(tmp_path / name / "triton")}
        command = [sys.executable, "-c", DETERMINISTIC_RUN]
        return subprocess.Popen(command, env=os.environ | caches, stdout=subprocess.PIPE, text=True)

    processes = [start("first"), start("second")]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    first, second = map(json.loads, outputs)
    assert first == second
    assert first["losses"][-1] < first["losses"][0] / 2
    assert first["frameworks"] == []


def test_a_tuned_step_is_correct_and_its_tuning_leaves_no_trace(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("HOTLOOP_CACHE", str(tmp_path))
    X = np.random.default_rng(0).standard_normal((4096, 28), np.float32)
    y = np.sin(X[:, :1]) + 1
    model = nn.Sequential(nn.Dense(1024, "gelu"), nn.Dropout(0.1), nn.Dense(1024, "gelu"), nn.Dense(1))
    trainer = gpu.trainer(model, optimizer=hl.optim.SGD(0.01, momentum=0.9), batch_size=4096).build(28)
    start = trainer.parameters()

    # A long fit is planned, and ended after one step: that step must be the first, from untouched state.
    (epoch,) = trainer.fit(X, y, epochs=20_000, shuffle=False, on_epoch=lambda epoch: True)
    step, reference = trainer._loop.step, Reference(model, trainer.loss, X, y, key=trainer._network.key)
    assert step.tuned and trainer._loop.steps == 1
    taken = {name: (start[name] - array) / 0.01 for name, array in trainer.parameters().items()}
    assert_close(taken, reference.gradients(start), bound(gpu, "model"))
    assert_close(epoch.loss, reference.loss(start), bound(gpu, "model"))

    assert trainer.fit(X, y, epochs=300)[-1].loss < epoch.loss / 4
    assert_matches_oracle(trainer, X, y + 2, bound(gpu, "model"), predict=False)
    assert trainer._loop.step is step


def test_logits_past_two_to_the_31_elements(gpu):
    """Only the last rows have weight, so the loss and the gradient come from offsets that 32 bits cannot hold."""
    rows, classes, last = 70_000, 32_000, slice(-64, None)
    generator = np.random.default_rng(0)
    X, y = generator.standard_normal((rows, 80), np.float32), generator.integers(classes, size=rows)
    weights = np.zeros(rows)
    weights[last] = 1
    trainer = gpu.trainer(nn.Dense(classes), "cross_entropy", batch_size=rows)
    loss, gradients = trainer.gradients(X, y, sample_weight=weights)
    reference, parameters = Reference(trainer.model, trainer.loss, X[last], y[last]), trainer.parameters()
    expected = reference.gradients(parameters) | {"loss": reference.loss(parameters)}
    assert_close(gradients | {"loss": loss}, expected, bound(gpu))


def test_a_callers_arrays_past_two_to_the_31_elements(gpu):
    cupy = pytest.importorskip("cupy")
    rows, width = 70_000, 32_000
    tail = np.random.default_rng(0).standard_normal((64, width), np.float32)
    X = cupy.zeros((rows, width), np.float32)
    X[-64:] = cupy.asarray(tail)
    weights = np.zeros(rows)
    weights[-64:] = 1
    trainer = gpu.trainer(nn.Dense(1), "binary_cross_entropy", hl.optim.SGD(0.0), batch_size=4096)
    (epoch,) = trainer.fit(X, np.ones(rows), sample_weight=weights)
    logits = tail.astype(np.float64) @ trainer.parameters()["weight"] + trainer.parameters()["bias"]
    assert_close(epoch.loss, -special.log_expit(logits).mean(), bound(gpu))
