"""A pack: many models in one step, each as if it were trained alone."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

import hotloop as hl
from hotloop import nn, ops, optim
from hotloop.engine.training import loop
from hotloop.errors import DivergedError, FileError, InputError
from hotloop.storage.model_file import read_model, write_model
from tests.support.bounds import assert_close, assert_identical, bound
from tests.support.models import Traced
from tests.support.random_models import random_problem
from tests.support.settings import Setting

GENERATOR = np.random.default_rng(0)
X = GENERATOR.standard_normal((62, 5), np.float32)
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + GENERATOR.normal(1, 1, 62)
WEIGHTS = GENERATOR.uniform(0.1, 3, 62)
SPLITS = list(KFold(3, shuffle=True, random_state=0).split(X))


def network(dropout=0.1, width=24, first=0.1):
    layers = nn.Dropout(first), nn.Dense(width, "tanh"), nn.Dropout(dropout), nn.Dense(width + 1, "silu"), nn.Dense(1)
    return nn.Sequential(*layers)


def of_member(arrays, number):
    return {name: array[number] for name, array in arrays.items()}


def varied(rule=optim.AdamW, width=24):
    """Members that differ in all that they may."""
    return {
        "model": [network(0.0, width), network(0.3, width), network(0.1, width, first=0.0)],
        "optimizer": [
            rule(0.03, weight_decay=0.0, schedule="cosine"),
            rule(0.01, weight_decay=0.5, l2=0.1, schedule="cosine", warmup_steps=2),
            rule(0.06, clip_norm=0.1, schedule="cosine"),
        ],
        "average": [None, 0.5, 0.8],
        "seed": [7, 3, 7],
    }


def pack_and_singles(setting, options, **shared):
    count = len(options["seed"])
    singles = [setting.trainer(**{name: x[number] for name, x in options.items()}, **shared) for number in range(count)]
    return setting.trainer(**options, **shared, members=count), singles


@pytest.mark.parametrize("rule", [optim.AdamW, optim.Muon])
def test_each_member_ends_as_it_would_alone(rule, native_exact_setting):
    pack, singles = pack_and_singles(native_exact_setting, varied(rule), batch_size=16)
    epochs = pack.fit(X, Y, 12, sample_weight=WEIGHTS, splits=SPLITS, patience=3)
    history, predictions, limit = pack.member_history, pack.predict(X), 100 * bound(native_exact_setting)
    assert len(set(history.kept_epoch)) > 1 and history.stopped.any()
    for number, (alone, (rows, others)) in enumerate(zip(singles, SPLITS, strict=True)):
        held_out = X[others], Y[others], WEIGHTS[others]
        own = alone.fit(X[rows], Y[rows], 12, sample_weight=WEIGHTS[rows], validation=held_out, patience=3)
        assert_close(of_member(pack.parameters(), number), alone.parameters(), limit)
        assert_close(predictions[number], alone.predict(X), limit)
        assert_close(history.loss[: len(own), number], [x.loss for x in own], limit)
        assert_close(history.validation_loss[: len(own), number], [x.validation_loss for x in own], limit)
        assert history.kept_epoch[number] == 1 + np.argmin([x.validation_loss for x in own])
    assert_close([x.loss for x in epochs], history.loss.mean(1), limit)
    assert_close([x.validation_loss for x in epochs], history.validation_loss.mean(1), limit)


def test_large_products_and_muon_on_every_backend(setting):
    model = nn.Sequential(nn.Dense(66, "silu"), nn.Dense(65, "silu"), nn.Dense(1))
    rules = [optim.Muon(rate, iterations=1, epsilon=1) for rate in (0.1, 0.3)]
    packs = [each.trainer(model, optimizer=rules, members=2) for each in (setting, Setting("cpu", "fp32"))]
    for pack in packs:
        pack.fit(X[:16], Y[:16], validation=(X[20:25], Y[20:25]))
    assert_close(*(x.parameters() | {"loss": x.member_history.best_loss} for x in packs), bound(setting, "model"))


@pytest.mark.parametrize("seed", range(3))
def test_any_model_of_rows_can_be_a_pack(seed, default_setting):
    problem = random_problem(seed, most_layers=3)
    shared = {"model": problem.model, "loss": problem.loss, "deterministic": seed == 1}
    pack, singles = pack_and_singles(default_setting, {"seed": [4, 5]}, **shared)
    losses, gradients = pack.gradients(problem.X, problem.y)
    loss, expected = singles[1].gradients(problem.X, problem.y)
    actual = of_member(gradients | {"loss": losses, "outputs": pack.predict(problem.X)}, 1)
    expected |= {"loss": loss, "outputs": singles[1].predict(problem.X)}
    assert_close(actual, expected, bound(default_setting, "model"))


def test_a_pack_takes_the_launches_of_one_model(default_setting):
    trainers = [default_setting.trainer(network(), members=count) for count in (1, 3)]
    for trainer in trainers:
        trainer.gradients(X[:8], Y[:8])
    assert len({trainer.describe().splitlines()[0] for trainer in trainers}) == 1


class Masked(nn.Layer):
    def __init__(self, mask, scale):
        self.mask, self.scale = mask, scale

    def forward(self, scope, numbers, kind):
        x = ops.concat([numbers * ops.constant(self.mask), scope.apply("kinds", nn.Lookup(4, 2), kind)])
        x = x + scope.parameter("shift", (x.width,), nn.normal(self.scale))
        return {"size": scope.apply("size", nn.Dense(1), x), "label": scope.apply("label", nn.Dense(3), x)}


def test_members_differ_in_constants_and_initial_weights_with_named_inputs_and_outputs(native_exact_setting):
    models = [Masked([1.0, 0, 1, 0, 1], 0.1), Masked([0.0, 1, 1, 1, 0], 3.0)]
    shared = {
        "loss": {"size": "huber", "label": "cross_entropy"},
        "accumulate": 2,
        "frozen": "size.bias",
        "batch_size": 9,
    }
    pack, singles = pack_and_singles(native_exact_setting, {"model": models, "seed": [0, 0]}, **shared)
    inputs, y = {"numbers": X, "kind": np.arange(62) % 4}, {"size": Y, "label": np.arange(62) % 3}
    pack.fit(inputs, y, 2)
    for number, alone in enumerate(singles):
        alone.fit(inputs, y, 2)
        assert_close(of_member(pack.predict(inputs), number), alone.predict(inputs), 10 * bound(native_exact_setting))


def scaled_by(factor):
    return Traced(lambda scope, x: x * scope.parameter("gain", (x.width,), 1.0) * factor(x))


def test_a_later_graph_of_built_in_layers_traces_only_the_first_member(monkeypatch):
    models = [nn.Sequential(nn.Dense(3), nn.LayerNorm(epsilon)) for epsilon in (0.1, 0.5, 2.0)]
    pack = hl.Trainer(models, members=3, seed=0, device="cpu").build(5)
    expected = np.stack([pack.member(number).predict(X) for number in range(3)])
    traced, forward = [], nn.LayerNorm.forward
    monkeypatch.setattr(nn.LayerNorm, "forward", lambda self, *rest: traced.append(self) or forward(self, *rest))
    assert_close(pack.predict(X), expected, 1e-6)
    assert traced == [nn.LayerNorm(0.1)]


def test_a_build_that_failed_leaves_nothing_of_its_width():
    models = [nn.Sequential(nn.Dropout(rate), nn.Dense(2)) for rate in (0.1, 0.5)]
    pack, fresh = (hl.Trainer(models, members=2, seed=0, device="cpu") for _ in range(2))
    expected = fresh.build(5).parameters()
    pack.set_parameters({"1.weight": expected["1.weight"]})
    with pytest.raises(InputError, match="has shape"):
        pack.build(3)
    assert_identical(pack.build(5).parameters(), expected)


def test_members_whose_ops_differ_only_for_a_large_batch_are_refused():
    def model(most):
        return Traced(lambda scope, x: (ops.tanh if x.rows.size > most else ops.sigmoid)(scope.linear(x, 2, 1.0, 0.0)))

    with pytest.raises(InputError, match="member 1 has other layers"):
        hl.Trainer([model(1000), model(8)], members=2, device="cpu").predict(X)


@pytest.mark.parametrize("terms", [((1, -1), (2, -1), (3, -1)), ((0, 0), (0, 0), (2, -1)), ((1, 0), (2, 0), (1, -1))])
def test_numbers_that_follow_from_the_size_of_the_batch_stay_each_members_own(terms):
    models = [scaled_by(lambda x, gain=gain, power=power: float(gain * x.rows.size**power)) for gain, power in terms]
    pack = hl.Trainer(models, members=3, device="cpu")
    for rows in (X[:5], X):
        assert_identical(pack.predict(rows), np.stack([hl.Trainer(x, device="cpu").predict(rows) for x in models]))


def test_a_member_with_fewer_rows_meets_each_once_in_smaller_batches(native_exact_setting):
    counter = Traced(lambda scope, x: x @ scope.parameter("weight", (62, 1), 0.0))
    pack = native_exact_setting.trainer(counter, "mean", optim.SGD(1.0), batch_size=8, members=3)
    sets = [np.arange(62), np.arange(5, 24), np.array([3, 3, 60])]
    pack.fit(np.eye(62), splits=[(rows, None) for rows in sets])
    shares = -pack.parameters()["weight"][..., 0]  # a row's is one over the size of its batch
    for share, rows in zip(shares, sets, strict=True):
        assert set(np.flatnonzero(share)) == set(rows)
    np.testing.assert_allclose(shares.sum(1), [8, 8, 3], 1e-5)
    assert set(np.round(1 / shares[1, 5:24])) == {2, 3}


def test_a_split_with_no_weight_does_not_silently_win():
    rows = np.arange(62)
    splits = [(rows[:40], rows[40:]), (rows[20:], rows[:20])]
    with pytest.raises(InputError, match="above zero in the validation rows of split 1"):
        hl.Trainer(network(), members=2).fit(X, Y, sample_weight=rows >= 20, splits=splits)
    with pytest.warns(UserWarning, match="Every label is ignored"):
        hl.Trainer(network(), members=2, ignore_label=-9).fit(X, np.where(rows >= 20, Y, -9), splits=splits)


def test_a_member_that_diverges_is_counted_and_the_others_are_untouched(native_default_setting, tmp_path):
    def fit(rate, **options):
        rules = [optim.SGD(0.01), optim.SGD(rate), optim.SGD(0.02)]
        pack = native_default_setting.trainer(network(), optimizer=rules, members=3, batch_size=8, deterministic=True)
        return pack, pack.fit(X, Y, 3, splits=SPLITS, **options)

    sound, _ = fit(0.01)
    with pytest.warns(UserWarning, match=r"1 of 3 members diverged: 1\.") as said:
        pack, epochs = fit(1e6, checkpoint=tmp_path / "run")
    history = pack.member_history
    assert said[0].filename == __file__
    assert history.diverged.tolist() == [False, True, False] and history.best_loss[1] == np.inf
    assert np.isfinite([(x.loss, x.validation_loss) for x in epochs]).all()
    assert_identical(of_member(pack.parameters(), [0, 2]), of_member(sound.parameters(), [0, 2]))


def test_it_is_an_error_if_all_diverge():
    with pytest.raises(DivergedError):
        hl.Trainer(network(), optimizer=optim.SGD(1e6), members=2, batch_size=8).fit(X, Y, 3)


@pytest.mark.parametrize("stop", [{"on_epoch": lambda epoch: epoch.epoch == 4}, {"max_seconds": 1e-9}])
def test_a_resumed_pack_is_the_unbroken_one(stop, native_default_setting, tmp_path, monkeypatch):
    def fit(splits=SPLITS, **options):
        pack = native_default_setting.trainer(**varied(), members=3, batch_size=16, deterministic=True)
        pack.fit(X, Y, 8, splits=splits, **options)
        return pack.parameters() | vars(pack.member_history)

    monkeypatch.setitem(loop._MOST_STEPS_PER_LOOK, native_default_setting.device, 1)
    path, whole = tmp_path / "run", fit()
    assert len(fit(checkpoint=path, **stop)["loss"]) < 8
    with pytest.raises(InputError, match="other data"):
        fit(SPLITS[::-1], checkpoint=path, resume=True)
    assert_identical(fit(checkpoint=path, resume=True), whole)


def test_a_pack_is_saved_whole_and_a_member_stands_alone(tmp_path):
    options = varied()
    pack = hl.Trainer(**options, members=3)
    pack.fit(X, Y, 2)
    pack.learning_rate /= 2
    pack.save(tmp_path / "pack")
    loaded = hl.load(tmp_path / "pack")
    assert_identical(loaded.predict(X), pack.predict(X))
    member = loaded.member(1)
    assert (member.model, member.seed, member.learning_rate, member.members) == (options["model"][1], 3, 0.005, None)
    assert_identical(member.predict(X), pack.predict(X)[1])
    assert_close(member.mean_loss(X, Y), pack.mean_loss(X, Y)[1], 1e-6)

    file = read_model(tmp_path / "pack")
    for changes in ({"seed": 1}, {"training": {"members": 2}}, {"model": file.header["model"][0]}):
        write_model(tmp_path / "damaged", "trainer", file.header | changes, file.tensors)
        with pytest.raises(FileError):
            hl.load(tmp_path / "damaged")


def test_one_models_weights_start_every_member():
    alone = hl.Trainer(network(), seed=1).build(5)
    pack = hl.Trainer(network(), members=2)
    pack.set_parameters(alone.parameters())
    assert_identical(pack.predict(X), np.stack([alone.predict(X)] * 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": 0}, "members must be a positive integer"),
        ({"members": 10**6}, "members is at most 4,096"),
        ({"members": None, "model": [network()] * 2}, "model must be an hl.nn.Layer"),
        ({"model": [network()] * 3}, "model must be one for all 2 members, or a list of 2, got 3"),
        ({"model": [network(), network(width=3)]}, "member 1 has other layers or sizes"),
        ({"model": [nn.Dense(1, "relu"), nn.Dense(1, "tanh")]}, "member 1 has other layers or sizes"),
        ({"optimizer": [optim.Adam(), optim.SGD()]}, "member 1 has another rule"),
        (
            {"optimizer": [optim.Adam(), optim.Adam(epsilon=1)]},
            "differ in epsilon. Members may differ in learning_rate",
        ),
        ({"average": [0.5, 2]}, "average must be"),
        ({"memory_budget": "1GB"}, "takes no memory_budget"),
        ({"members": None, "splits": SPLITS}, "splits is for a Trainer with members"),
        ({"splits": SPLITS}, "3 splits, and only 2 members"),
        ({"splits": [[1, 2, 3]]}, "splits must be pairs"),
        ({"splits": [([1], [62])]}, "validation rows of split 0 must hold a row number from 0 to 61"),
        ({"splits": [([1], [2]), ([1], None)]}, "validation rows of split 1 are missing"),
        ({"splits": [([[1, 2], [3]], [4])]}, "training rows of split 0 must be an array of numbers"),
        ({"splits": [(Y > 0, Y < 0)]}, "got a mask"),
    ],
)
def test_a_mistake_is_named(options, message):
    options = {"model": network(), "members": 2} | options
    splits = options.pop("splits", None)
    with pytest.raises(InputError, match=message):
        hl.Trainer(**options).fit(X, Y, splits=splits)


def test_what_a_pack_does_not_support_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="takes rows, and X has sequences"):
        hl.Trainer(nn.Lookup(3, 2), members=2).predict(([[1, 2]],))
    with pytest.raises(InputError, match="weight is sparse"):
        hl.Trainer(nn.Lookup(3, 2, sparse=True), members=2).predict({"ids": [1]})
    with pytest.raises(InputError, match=r"member\(0\).export"):
        hl.Trainer(network(), members=2).build(5).export(tmp_path / "pack.onnx")
