"""Tuning an Embedder on pairs."""

import json

import numpy as np
import pytest
from scipy.special import logsumexp

import hotloop as hl
from hotloop.errors import DivergedError, FileError, InputError
from tests.support.bounds import BOUNDS, assert_close
from tests.support.checkpoints import TEXTS
from tests.support.embedders import NO_DROPOUT, make_embedder, peer, synthetic_pairs
from tests.support.runs import python
from tests.support.sequences import attention_bound

LIMIT = BOUNDS["ieee"]["model"]
PAIRS, OTHERS = synthetic_pairs(100), synthetic_pairs(30, seed=1)
QUICK = {"epochs": 2, "batch_size": 32, "learning_rate": 3e-3, "random_state": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    general = {"prompts": {"query": ". ", "passage": "; "}}
    return make_embedder(tmp_path_factory.mktemp("embedder"), general=general, num_hidden_layers=1, **NO_DROPOUT)


def test_the_loss_leaves_out_dead_rows_and_shared_texts(default_setting, folder):
    queries = ["a b", "a b", "c", "d e f", "g", "x y z", "h"]
    documents = ["t", "u v", "w", "w", "x y z", "k", "l m"]
    negatives = np.ones((7, 7), bool)
    for one, other in [(0, 1), (2, 3), (4, 5)]:
        negatives[one, other] = negatives[other, one] = False
    theirs = peer(folder)
    scores = 20 * theirs.encode(queries, prompt=". ") @ theirs.encode(documents, prompt="; ").T
    expected = np.mean(logsumexp(scores, 1, negatives) - scores.diagonal())
    embedder = hl.Embedder(pretrained=folder, epochs=1, **default_setting.options).fit(queries, documents)
    assert embedder.summary_["loss"] == [pytest.approx(expected, rel=attention_bound(default_setting))]


@pytest.mark.parametrize("lora", [None, 8])
def test_it_learns_to_retrieve(lora, native_default_setting, folder, tmp_path):
    place = native_default_setting.options
    embedder = hl.Embedder(pretrained=folder, **QUICK | {"epochs": 8, "learning_rate": 2e-2}, lora=lora, **place)
    first = embedder._parameters()
    assert embedder.evaluate(*OTHERS)["accuracy_at_1"] < 0.2
    seen = []
    embedder.fit(*synthetic_pairs(500), on_epoch=lambda _: seen.append(embedder.embed(TEXTS)))
    assert embedder.evaluate(*OTHERS)["accuracy_at_1"] > 0.7
    last = embedder._parameters()
    assert first.keys() == last.keys()
    assert np.array_equal(first["embedding.weight"], last["embedding.weight"]) == bool(lora)

    embedder.save_pretrained(tmp_path)
    expected = peer(tmp_path).encode(TEXTS)
    found = {"merged": embedder.embed(TEXTS), "last epoch": seen[-1]}
    assert_close(found, dict.fromkeys(found, expected), attention_bound(native_default_setting))
    assert not np.allclose(seen[0], seen[-1], atol=0.01)


def test_evaluate_ranks_the_best_right_document(folder):
    embedder = hl.Embedder(pretrained=folder, normalize=False)
    queries, documents = [*OTHERS[0], OTHERS[0][0], "n"], [*OTHERS[1], "a", OTHERS[1][1]]
    different = sorted(set(documents))
    offered = embedder.embed(different, prompt_name="document")
    ranks = []
    for query in set(queries):
        cosines = offered @ embedder.embed([query], prompt_name="query")[0] / np.linalg.norm(offered, axis=1)
        right = [(query, different[at]) in zip(queries, documents, strict=True) for at in np.argsort(-cosines)]
        ranks.append(1 + right.index(True))
    ranks = np.array(ranks)
    expected = {"accuracy_at_1": np.mean(ranks == 1), "accuracy_at_10": np.mean(ranks <= 10), "mrr": np.mean(1 / ranks)}
    assert embedder.evaluate(queries, documents) == pytest.approx(expected)


def test_the_best_epoch_is_kept(folder):
    embedder, seen = hl.Embedder(pretrained=folder, **QUICK | {"epochs": 4, "learning_rate": 2e-2}), []
    wrong = PAIRS[0], PAIRS[1][::-1]  # which learning makes worse
    embedder.fit(*PAIRS, validation=wrong, on_epoch=lambda _: seen.append(embedder.embed(TEXTS)))
    summary = embedder.summary_
    assert summary["kept_epoch"] == 1 + np.argmin(summary["validation_loss"]) < 4
    assert_close({"kept": embedder.embed(TEXTS)}, {"kept": seen[summary["kept_epoch"] - 1]}, LIMIT)


def test_each_fit_starts_afresh_unless_it_is_warm(tmp_path):
    embedder = hl.Embedder(pretrained=make_embedder(tmp_path / "given"), **QUICK)
    losses = embedder.fit(*PAIRS).summary_["loss"]
    assert embedder.fit(*PAIRS).summary_["loss"] == losses
    embedder.save(tmp_path / "model")
    assert hl.load(tmp_path / "model").fit(*PAIRS).summary_["loss"] == losses
    (tmp_path / "given").rename(tmp_path / "moved")
    again = hl.load(tmp_path / "model")
    assert again.summary_ == embedder.summary_
    with pytest.raises(FileError, match=r"call set_params\(warm_start=True\)"):
        again.fit(*PAIRS)
    again.warm_start = True
    assert again.fit(*PAIRS).summary_["loss"][0] < losses[0]


@pytest.mark.parametrize("lora", [None, 2])
def test_a_run_resumes(lora, folder, tmp_path):
    settings, run = (
        {"pretrained": folder, "lora": lora, **QUICK},
        {"validation": OTHERS, "checkpoint": tmp_path / "run"},
    )
    whole = hl.Embedder(**settings).fit(*PAIRS, validation=OTHERS)
    hl.Embedder(**settings).fit(*PAIRS, **run, on_epoch=lambda _: True)
    resumed = hl.Embedder(**settings | {"epochs": None, "random_state": None}).fit(*PAIRS, **run, resume=True)
    assert np.array_equal(resumed.embed(TEXTS), whole.embed(TEXTS))


def test_a_fit_that_fails_changes_nothing(folder):
    embedder = hl.Embedder(pretrained=folder, **QUICK | {"learning_rate": 1e30})
    before = embedder.embed(TEXTS)
    with pytest.raises(DivergedError, match="Lower the learning rate"):
        embedder.fit(*PAIRS)
    assert np.array_equal(embedder.embed(TEXTS), before) and not hasattr(embedder, "summary_")


def test_empty_and_long_texts_get_a_warning_each(folder):
    with pytest.warns(UserWarning) as caught:
        embedder = hl.Embedder(pretrained=folder, **QUICK).fit(["a", " ", "b"], ["c " * 99, "d", "e"])
    assert [(str(x.message), x.filename) for x in caught] == [
        ("Skipped 1 of the training pairs for an empty side.", __file__),
        ("1 of 4 texts was cut to the limit of 60 tokens.", __file__),
    ]
    assert (embedder.summary_["pairs"], embedder.summary_["skipped_empty"]) == (2, 1)


@pytest.mark.parametrize(
    ("pairs", "options", "words"),
    [
        ((["a", "b"], ["c"]), {}, "2 training queries and 1 documents"),
        ((["a", "b"], ["c", "c"]), {}, "two different documents"),
        (PAIRS, {"validation": OTHERS[0]}, "validation must be two lists"),
        (PAIRS, {"validation": (["a", 1], ["c", "d"])}, "The validation queries must hold strings"),
    ],
)
def test_mistake(pairs, options, words, folder):
    with pytest.raises(InputError, match=words):
        hl.Embedder(pretrained=folder).fit(*pairs, **options)


RANKS = """
import json, sys
import hotloop as hl
folder, settings, pairs = json.loads(sys.argv[1])
embedder = hl.Embedder(pretrained=folder, **settings).fit(*pairs, validation=pairs)
embedder.save("model")
hl.distributed.world().broadcast_object(None)
assert (hl.load("model").embed(pairs[0]) == embedder.embed(pairs[0])).all()
"""


def test_two_ranks_train_one_model(folder, tmp_path):
    result = python("-c", RANKS, json.dumps([str(folder), QUICK, PAIRS]), ranks=2, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    first, last = hl.load(tmp_path / "model").summary_["validation_loss"]
    assert last < first
