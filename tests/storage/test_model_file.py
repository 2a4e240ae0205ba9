"""Model files: what comes back, and what a damaged or foreign file gets."""

import json
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import hotloop as hl
from hotloop.errors import FileError
from hotloop.storage.model_file import read_model, write_model

X = np.random.default_rng(0).standard_normal((20, 3)).astype(np.float32)


@pytest.fixture
def saved(tmp_path):
    network = hl.nn.Sequential(hl.nn.Dense(4, "gelu"), hl.nn.Residual(hl.nn.LayerNorm()), hl.nn.Dense(1))
    trainer = hl.Trainer(network, hl.nn.Huber(2.0), hl.optim.AdamW(0.01, schedule="cosine"), batch_size=8, seed=1)
    trainer.fit(X, X[:, 0])
    trainer.save(tmp_path / "model.safetensors")
    return trainer, tmp_path / "model.safetensors"


def edit(path, change, as_format_1=True):
    """Rewrites a file after `change(envelope, tensors)`. Format 1 has no checksum, so its contents must be checked."""
    with safetensors.safe_open(path, "numpy") as file:
        envelope = json.loads(file.metadata()["hotloop"])
    tensors = safetensors.numpy.load_file(path)
    if as_format_1:
        envelope["format"] = 1
        del envelope["checksum"]
    change(envelope, tensors)
    safetensors.numpy.save_file(tensors, path, {"hotloop": json.dumps(envelope)})


def first_layer(envelope):
    return envelope["header"]["model"]["fields"]["layers"][0]


def test_a_trainer_comes_back_whole(saved):
    trainer, path = saved
    loaded = hl.load(path)
    assert (loaded.model, loaded.loss, loaded.optimizer) == (trainer.model, trainer.loss, trainer.optimizer)
    np.testing.assert_array_equal(loaded.predict(X), trainer.predict(X))


def test_own_code_must_be_passed_again(tmp_path):
    network = hl.nn.Dense(2, lambda x: x * x)
    trainer = hl.Trainer(network, seed=0).build(3)
    trainer.save(tmp_path / "own")
    with pytest.raises(hl.HotloopError, match=r"model=\.\.\."):
        hl.load(tmp_path / "own")
    np.testing.assert_array_equal(hl.load(tmp_path / "own", model=network).predict(X), trainer.predict(X))


@pytest.mark.parametrize("kept", [0, 4, 9, 200, -1])
def test_a_file_cut_short_says_so(saved, kept):
    _, path = saved
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(FileError, match="cut short"):
        hl.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda envelope, _: envelope.update(format=99), "later format, 99"),
        (lambda envelope, _: envelope.update(kind="forest"), "'forest'"),
        (lambda envelope, _: envelope["header"].pop("seed"), "damaged: it lacks 'seed'"),
        (lambda envelope, _: envelope["header"].update(input_width=10**15), "damaged"),
        (lambda envelope, _: first_layer(envelope)["fields"].update(width=10**12), "damaged"),
        (lambda envelope, _: first_layer(envelope).update(type="os.system"), "has no 'os.system'"),
        (lambda _, tensors: tensors.pop("parameter/0.bias"), "0.bias"),
    ],
)
def test_a_wrong_header_is_named(saved, change, cause):
    _, path = saved
    edit(path, change)
    with pytest.raises(FileError, match=cause):
        hl.load(path)


def test_a_flipped_bit_anywhere_in_a_file_is_refused(saved):
    _, path = saved
    contents = path.read_bytes()
    for place in range(0, len(contents), 3):
        damaged = bytearray(contents)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        with pytest.raises(FileError):
            read_model(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda envelope, _: envelope["header"].update(batch_size=9),
        lambda envelope, _: envelope.update(format=1),
        lambda _, tensors: tensors["parameter/0.bias"].fill(0),
        lambda _, tensors: tensors.update({"parameter/0.bias": tensors["parameter/0.bias"].view(np.int32)}),
    ],
)
def test_a_change_that_leaves_a_plausible_model_is_refused(saved, change):
    _, path = saved
    edit(path, change, as_format_1=False)
    with pytest.raises(FileError, match="is damaged: it has changed since it was saved"):
        hl.load(path)


def test_the_checksum_holds_for_whatever_json_and_safetensors_convert(tmp_path):
    tensors = {"scalar": np.array(2.0), "empty": np.empty((0, 3)), "turned": X.T, "big": np.arange(3, dtype=">i4")}
    write_model(tmp_path / "file", "any", {"names": {1: (np.float32(0.1), np.inf), "é": None}}, tensors)
    file = read_model(tmp_path / "file")
    assert file.header == {"names": {"1": [float(np.float32(0.1)), np.inf], "é": None}}
    assert all(np.array_equal(file.tensors[name], np.atleast_1d(array)) for name, array in tensors.items())


def test_absurd_tensor_sizes_are_refused(tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}}).encode()
    (tmp_path / "huge").write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(FileError, match="claims sizes"):
        hl.load(tmp_path / "huge")


@pytest.mark.parametrize("contents", [pickle.dumps(list(range(9))), safetensors.numpy.save({"w": X})], ids=len)
def test_a_foreign_file_is_not_opened(tmp_path, contents):
    (tmp_path / "other").write_bytes(contents)
    with pytest.raises(FileError, match="not a hotloop model"):
        hl.load(tmp_path / "other")
