"""Fetching a model, and each way in which that goes wrong. These need neither Transformers nor PyTorch."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, hf_hub_download

import hotloop as hl
from hotloop.errors import FileError, InputError
from hotloop.text.pretrained.model import open_pretrained
from tests.support.mock_hub import MockHub

NAME, TEXTS, WEIGHTS = "someone/tiny", ["a b c", "The cat"], "model.safetensors"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The files of a tiny model, and its vectors."""
    folder = tmp_path_factory.mktemp("published")
    embedder = hl.load(Path(__file__).parents[2] / "storage/fixtures/format2-embedder.safetensors")
    embedder.save_pretrained(folder)
    files = {x.relative_to(folder).as_posix(): x.read_bytes() for x in folder.rglob("*.*")}
    return files, embedder.embed(TEXTS)


@pytest.fixture
def hub(published, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with MockHub(monkeypatch).in_place_of_the_real_one(tmp_path / "cache") as hub:
        hub.models[NAME] = published[0] | {"pytorch_model.bin": b"a pickle", "modeling.py": b"code"}
        yield hub


@pytest.fixture
def assert_loads(published):
    def check():
        assert np.array_equal(hl.Embedder(pretrained=NAME).embed(TEXTS), published[1])

    return check


def refusal(name=NAME, kind=FileError):
    with pytest.raises(kind) as caught:
        hl.Embedder(pretrained=name)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def in_shards(files):
    tensors = safetensors.numpy.load(files.pop(WEIGHTS))
    places = {name: f"part[{number % 2}].safetensors" for number, name in enumerate(tensors)}
    for shard in set(places.values()):
        files[shard] = safetensors.numpy.save({name: x for name, x in tensors.items() if places[name] == shard})
    files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()


@pytest.mark.parametrize("sharded", [False, True])
def test_a_model_is_fetched_once_and_then_works_offline(sharded, hub, assert_loads, monkeypatch):
    if sharded:
        in_shards(hub.models[NAME])
    assert_loads()
    assert_loads()
    assert sorted(hub.sent) == sorted(hub.models[NAME].keys() - {"pytorch_model.bin", "modeling.py"})
    for absences in Path("cache").glob("*/.no_exist"):  # another program may have filled the cache
        shutil.rmtree(absences)
    hub.unplug()
    assert_loads()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_loads()


def test_a_cache_that_transformers_filled_lacks_the_pooling(hub, assert_loads):
    for path in ("config.json", "tokenizer.json", WEIGHTS):
        hf_hub_download(NAME, path)
    hub.unplug()
    assert f"modules.json of {NAME} is not in the cache" in refusal()
    open_pretrained(NAME)  # the other models have no use for it
    hub.plug_in()
    assert_loads()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_plain_model_in_shards_is_known_for_one_offline(is_mirror, hub):
    hub.is_mirror = is_mirror
    in_shards(hub.models[NAME])
    del hub.models[NAME]["modules.json"]
    vectors = hl.Embedder(pretrained=NAME).embed(TEXTS)
    hub.unplug()
    assert np.array_equal(hl.Embedder(pretrained=NAME).embed(TEXTS), vectors)


def test_a_proxy_that_lets_nothing_through(hub, assert_loads):
    assert_loads()
    hub.be_a_closed_proxy()
    assert_loads()
    assert "cannot be reached (the proxy says 501" in refusal("someone/other")


def test_no_network(hub, monkeypatch):
    hub.unplug()
    assert re.match(f"{NAME} is not in the cache, and the Hugging Face Hub cannot be reached .*refused", refusal())
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert refusal().endswith("cannot be reached (HF_HUB_OFFLINE is set).")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("someone/tinny", "is no folder, and the Hugging Face Hub has no such model"),
        ("tiny", "starts with its owner, as in OWNER/tiny."),
        ("./models/of/mine", "is no folder, and is not the form of a name"),
        (Path("someone/tiny"), "The folder someone/tiny does not exist"),
        (__file__, "is a file"),
    ],
)
def test_a_wrong_name(name, words, hub):
    assert words in refusal(name)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((401, "GatedRepo"), "is a gated model"),
        ((403, "GatedRepo"), "is a gated model"),
        ((403, "Other"), "refuses access"),
        ((503, "Other"), "cannot be reached .*503"),
    ],
)
def test_a_hub_that_refuses(answer, words, hub):
    hub.refusal = answer
    assert re.search(words, refusal())


def test_a_download_that_is_cut_short(hub, assert_loads):
    """It leaves the documents in the cache, and not the weights."""
    hub.cut_short = {WEIGHTS}
    assert f"The download of {WEIGHTS} of {NAME} did not finish" in refusal()
    hub.unplug()
    assert f"{WEIGHTS} of {NAME} is not in the cache, and the Hugging Face Hub cannot be reached" in refusal()
    hub.plug_in()
    hub.cut_short = set()
    assert_loads()


def test_the_advice_for_damage_in_the_cache_mends_it(hub, assert_loads):
    assert_loads()
    cached = next(Path("cache").rglob(WEIGHTS))
    cached.write_bytes(cached.read_bytes()[:-1])
    Path(re.match("(.*) is cut short or damaged .* Delete it", refusal())[1]).unlink()
    assert_loads()


def test_only_pickled_weights(hub):
    del hub.models[NAME][WEIGHTS]
    for _ in ("online", "offline"):
        assert f"{NAME} has no {WEIGHTS}. Pickled weights" in refusal()
        hub.unplug()
    assert "pytorch_model.bin" not in hub.sent


@pytest.mark.parametrize("document", ["config.json", "tokenizer_config.json"])
def test_a_model_with_its_own_code(document, hub):
    files = hub.models[NAME]
    files[document] = json.dumps(json.loads(files[document]) | {"auto_map": {"AutoModel": "modeling.Own"}}).encode()
    assert f"{document} of {NAME} names code of the model's own" in refusal(kind=InputError)
    assert not {"modeling.py", WEIGHTS} & set(hub.sent)


def test_a_folder_goes_before_the_hub(hub, assert_loads):
    for path, contents in hub.models[NAME].items():
        Path(NAME, path).parent.mkdir(parents=True, exist_ok=True)
        Path(NAME, path).write_bytes(contents)
    assert_loads()
    assert not hub.sent
