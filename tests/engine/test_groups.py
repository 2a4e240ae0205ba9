"""Frozen parameters, and groups with rules of their own."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.errors import InputError
from hotloop.optim import SGD, Adam, AdamW, Muon
from hotloop.storage.model_file import read_model
from tests.support.bounds import assert_close, assert_identical, bound
from tests.support.models import Traced, launches, small_data, small_network
from tests.support.runs import adapted
from tests.support.sequences import mixed_pairs, small_transformer

X, y = small_data()
DECAYING = AdamW(0.05, weight_decay=0.5, l1=0.01, l2=0.1, clip_norm=0.5)


def changed(trainer, *data):
    before = trainer.build(None if data else 5).parameters()
    trainer.fit(*(data or (X, y)), epochs=2)
    return {name for name, values in trainer.parameters().items() if (values != before[name]).any()}


def holders(trainer):
    """For each family of buffers, the parameters that have memory in it."""
    store = trainer._network.store
    return {family: set(store.names(family)) for family in store.families if family != "mirror"}


def test_a_frozen_parameter_never_changes_and_holds_no_state(default_setting, tmp_path):
    trainer = default_setting.trainer(small_network(), optimizer=DECAYING, frozen="0", average=0.9, batch_size=8)
    trained = {"2.weight", "2.bias"}
    assert changed(trainer) == trained
    assert holders(trainer) == {"parameter": trained | {"0.weight", "0.bias"}} | dict.fromkeys(
        ["gradient", "optimizer:mean", "optimizer:mean_square", "spare"], trained
    )
    trainer.fit(X, y, checkpoint=tmp_path / "run")
    frozen = {name for name in read_model(tmp_path / "run").tensors if "/0." in name}
    assert frozen == {"parameter/0.weight", "parameter/0.bias"}


def test_lora_holds_gradients_and_state_for_its_factors_alone(tmp_path):
    trainer, data = adapted()
    trainer.fit(**data, checkpoint=tmp_path / "run")
    names, states = set(trainer.parameters()), ["optimizer:mean", "optimizer:mean_square"]
    factors = {name for name in names if name.endswith((".down", ".up"))}
    assert holders(trainer) == {"parameter": names} | dict.fromkeys(["gradient", *states], factors)
    saved = {f"{state.replace(':', '/')}/{name}" for state in states for name in factors}
    assert set(read_model(tmp_path / "run").tensors) == saved | {f"parameter/{name}" for name in names}


def test_frozen_parameters_get_zeros_and_the_others_their_usual_gradient(exact_setting):
    whole, part = (exact_setting.trainer(small_network(), frozen=x) for x in ((), ["2.weight", "0.b*"]))
    expected = whole.gradients(X, y)[1]
    expected |= {name: 0 * expected[name] for name in ("2.weight", "0.bias")}
    assert_close(part.gradients(X, y)[1], expected, bound(exact_setting))


def test_clipping_counts_only_what_is_trained():
    trainer = hl.Trainer(small_network(), optimizer=SGD(1.0, clip_norm=0.01), frozen="0", seed=0)
    before = trainer.build(5).parameters()
    trainer.fit(X, y)
    moved = np.concatenate([(x - before[name]).ravel() for name, x in trainer.parameters().items()])
    assert np.linalg.norm(moved) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    "fixed",
    [
        lambda scope: ops.stop_gradient(scope.parameter("fixed", (5, 5), np.eye(5))),
        lambda scope: scope.frozen().parameter("fixed", (5, 5), np.eye(5)),
        lambda scope: ops.where(scope.parameter("fixed", (5, 5), np.eye(5)) > 0.5, 1.0, 0.0),
    ],
    ids=["stop_gradient", "frozen scope", "only compared"],
)
def test_a_parameter_that_gets_no_gradient_is_not_decayed(fixed):
    model = Traced(lambda scope, x: scope.apply("output", nn.Dense(1), x @ fixed(scope)))
    assert changed(hl.Trainer(model, optimizer=DECAYING, seed=0)) == {"output.weight", "output.bias"}


def test_a_frozen_encoder_takes_its_backward_pass_away():
    whole, part = (
        hl.Trainer(small_transformer(), "cross_entropy", frozen=x, seed=0) for x in ((), ["encoder", "source*"])
    )
    everything = changed(whole, *mixed_pairs())
    assert changed(part, *mixed_pairs()) == {x for x in everything if not x.startswith(("encoder", "source"))}
    assert launches(part) < 0.85 * launches(whole)


def test_the_first_pattern_that_matches_decides():
    groups = {"0.weight": SGD(0.0), "*.weight": SGD(0.1), "0": SGD(0.0)}
    assert changed(hl.Trainer(small_network(), optimizer=SGD(0.1, groups=groups), seed=0)) == {"2.weight", "2.bias"}


def test_muon_leaves_vectors_tables_and_single_columns_to_adamw():
    trainer = hl.Trainer(small_transformer(layers=1, tie_embeddings=True), "cross_entropy", Muon(), seed=0)
    trainer.fit(*mixed_pairs())
    names, held = set(trainer.parameters()), holders(trainer)
    assert held["optimizer:momentum"] == {x for x in names if x.endswith(".weight") and "embedding" not in x}
    assert held["optimizer:mean"] == names - held["optimizer:momentum"]
    narrow = hl.Trainer(small_network(), optimizer=Muon())
    narrow.fit(X, y)
    assert holders(narrow)["optimizer:momentum"] == {"0.weight"}


def test_a_new_rate_changes_the_groups_in_proportion():
    def trainer_at(rate):
        return hl.Trainer(small_network(), optimizer=SGD(rate, groups={"0": Adam(rate / 4)}), seed=0)

    halved, expected = trainer_at(0.5), trainer_at(0.25)
    halved.learning_rate = 0
    assert changed(halved) == set()
    halved.learning_rate = 0.25
    assert halved.optimizer == expected.optimizer


def test_a_saved_trainer_keeps_its_groups_and_what_is_frozen(tmp_path):
    optimizer = Muon(0.02, groups={"2.bias": SGD(0.1, momentum=0.5)})
    options = {"frozen": "0.bias", "accumulate": 2, "average": 0.5, "batch_size": 8, "seed": 0}
    trainer = hl.Trainer(small_network(), optimizer=optimizer, **options).build(5)
    trainer.save(tmp_path / "model")
    loaded = hl.load(tmp_path / "model")
    assert loaded.optimizer == optimizer
    assert changed(loaded) == changed(trainer) == {"0.weight", "2.weight", "2.bias"}
    assert_identical(loaded.parameters(), trainer.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"frozen": "encoder"}, "No parameter's name matches 'encoder'. The model has 0.weight, 0.bias"),
        (lambda: {"optimizer": Adam(groups={"1": SGD()})}, "No parameter's name matches '1'"),
        (lambda: {"frozen": "*"}, "nothing to train"),
        (lambda: {"frozen": True}, "frozen must be patterns of names"),
        (lambda: {"frozen": [0]}, "frozen must be patterns of names"),
        (lambda: {"optimizer": Adam(groups={"0": 0.1})}, "groups must be a dict such as"),
        (lambda: {"optimizer": Adam(groups=[SGD()])}, "groups must be a dict such as"),
        (lambda: {"optimizer": Adam(groups={"0": SGD(schedule="cosine")})}, "'0' sets schedule, which only the outer"),
        (lambda: {"accumulate": 0}, "accumulate must be"),
        (lambda: {"average": 1}, "average must be"),
    ],
)
def test_a_wrong_setting_is_named(options, message):
    with pytest.raises(InputError, match=message):
        hl.Trainer(small_network(), **options()).fit(X, y)
