"""Named inputs and outputs, through every method of the trainer."""

import numpy as np
import pandas as pd
import pytest

import hotloop as hl
from hotloop import nn
from hotloop.engine import profiling
from hotloop.errors import FileError, InputError
from hotloop.ops.batch import live_rows
from hotloop.storage.model_file import read_model, write_model
from tests.support.bounds import BOUNDS, assert_close, assert_identical, bound
from tests.support.models import Traced
from tests.support.named import Shop, Tagger, expected_gradients, expected_loss, joined
from tests.support.runs import live_counts, outcome, shop, tagger

CASES = {
    "rows": (Shop(), {}),
    "lists": (Tagger(), {}),
    "arrays": (Tagger(), {"even": True}),
}
EXACT = BOUNDS["ieee"]["model"]


@pytest.fixture(params=CASES)
def case(request):
    model, options = CASES[request.param]
    return model, model.data(11, **options)


def built(model, data, **options):
    return hl.Trainer(model, **model.options | options, seed=0).build(data["X"])


def test_the_loss_the_gradients_and_the_outputs_are_those_of_numpy(case, default_setting):
    model, data = case
    trainer = default_setting.trainer(model, **model.options, batch_size=16)
    loss, gradients = trainer.gradients(**data)
    parameters, limit = trainer.parameters(), bound(default_setting, "model")
    assert_close(loss, expected_loss(model, parameters, data), limit)
    assert_close(gradients, expected_gradients(model, parameters, data), limit)
    assert_close(joined(trainer.predict(data["X"])), joined(model.outputs(parameters, data["X"])), limit)


@pytest.mark.parametrize("batches", [{"batch_size": 4}, {"batch_size": 3, "batch_tokens": 16}], ids=str)
def test_the_losses_of_several_batches_are_those_of_all_the_data(case, batches, native_exact_setting):
    model, data = case
    trainer = native_exact_setting.trainer(model, optimizer=hl.optim.SGD(1e-20), **model.options, **batches)
    (epoch,) = trainer.fit(**data, validation=tuple(data.values()))
    expected = expected_loss(model, trainer.parameters(), data)
    assert_close([epoch.loss, epoch.validation_loss, trainer.mean_loss(**data)], [expected] * 3, EXACT)
    terms = model.terms(trainer.parameters(), **data)
    assert_close({name: trainer.mean_loss(**data, output=name) for name in terms}, terms, EXACT)


def test_a_chosen_output_needs_only_its_own_inputs(native_exact_setting):
    model = Tagger()
    for X in (model.data(9)["X"], model.data(9, even=True)["X"]):
        trainer = native_exact_setting.trainer(model, **model.options, batch_size=4).build(X)
        expected = joined(model.outputs(trainer.parameters(), X))
        for name, needed in {"tag": ("words", "readings", "place"), "echo": ("history",), "total": ("place",)}.items():
            for given in (X, {key: X[key] for key in needed}):
                assert_close(joined({name: trainer.predict(given, output=name)}), {name: expected[name]}, EXACT)
    with pytest.raises(InputError, match=r"The output 'tag' needs X\['readings'\], and X has 'words', 'place'"):
        trainer.predict({"words": X["words"], "place": X["place"]}, output="tag")


def test_outputs_have_the_form_of_their_inputs():
    model = Tagger()
    lists, arrays = model.data(5)["X"], model.data(5, even=True)["X"]
    trainer = hl.Trainer(model, **model.options)
    assert [x.shape for x in trainer.predict(arrays).values()] == [(5, 4, 3), (5, 2, 1), (5, 1)]
    assert [x.shape for x in trainer.predict(lists)["tag"]] == [(len(x), 3) for x in lists["words"]]
    empty = trainer.predict({name: x[:0] for name, x in lists.items()})
    assert (empty["tag"], empty["total"].shape) == ([], (0, 1))


def test_probabilities_are_for_the_outputs_whose_loss_implies_them():
    data = Shop.data(5)
    trainer, out = built(Shop(), data), np.empty((5, 3), np.float32)
    assert trainer.predict_proba(data["X"], output="kind", out=out) is out
    assert_identical(trainer.predict_proba(data["X"]), {"kind": out})
    assert_close(out.sum(1), np.ones(5), EXACT)
    with pytest.raises(InputError, match="needs a cross-entropy loss for 'amount'"):
        trainer.predict_proba(data["X"], output="amount")


def test_the_columns_of_a_frame_are_inputs():
    X = Tagger.data(6)["X"]
    frame = pd.DataFrame({name: list(x) for name, x in X.items()})
    trainer = built(Tagger(), {"X": X})
    assert_identical(joined(trainer.predict(dict(frame) | {"place": X["place"]})), joined(trainer.predict(X)))


class Parity(nn.Layer):
    def forward(self, scope, number):
        return scope.parameter("gain", (1,), 1.0) * (number - 2**30)


def test_ids_stay_integers_past_the_digits_of_fp32(default_setting):
    trainer = default_setting.trainer(Parity())
    assert trainer.predict({"number": 2**30 + np.arange(3)}).ravel().tolist() == [0, 1, 2]


class Counts(nn.Layer):
    """Gives each token the numbers of live examples and tokens, as two digits of base 100."""

    def forward(self, scope, row, first, second):
        zero = scope.parameter("zero", (1,), 0.0)
        counts = {"row": row, "first": first.values, "second": second.values}
        return {name: x * zero + live_rows(x.rows) + 100 * live_rows(row.rows) for name, x in counts.items()}


def test_each_kind_of_rows_has_its_own_live_count(default_setting):
    X = {"row": np.zeros(2), "first": [[0.0] * 3, [0.0] * 2], "second": [[0.0], [0.0] * 6]}
    trainer = default_setting.trainer(Counts(), dict.fromkeys(X, "mean"))
    counts = {name: set(x.ravel()) for name, x in joined(trainer.predict(X)).items()}
    assert counts == {"row": {202}, "first": {205}, "second": {207}}
    assert_close([trainer.mean_loss(X), trainer.fit(X)[0].loss], [614, 614], EXACT)


@pytest.mark.parametrize(
    "options", [{"of": Shop}, {"of": Shop, "memory_budget": 300}, {"of": Tagger}, {"of": Tagger, "even": True}]
)
def test_every_feed_counts_its_live_rows(options, native_exact_setting):
    trainer, data = live_counts(**options, **native_exact_setting.options)
    assert_close([trainer.fit(**data)[0].loss, trainer.mean_loss(**data)], [len(data["X"])] * 2, EXACT)


def test_streamed_rows_train_as_resident_ones(exact_setting):
    options = exact_setting.options
    runs = [shop(memory_budget=budget, **options) for budget in (None, 2000)]
    resident, streamed = (outcome(trainer, trainer.fit(**data, shuffle=False)) for trainer, data in runs)
    assert "streaming" in runs[1][0].describe()
    assert_close(streamed, resident, EXACT)


@pytest.mark.parametrize("make", [shop, tagger])
def test_a_resumed_run_is_the_unbroken_one(make, tmp_path):
    def fit(trainer, data, **options):
        return outcome(trainer, trainer.fit(**data, epochs=4, validation=tuple(data.values()), **options))

    checkpoint = tmp_path / "run"
    fit(*make(), checkpoint=checkpoint, on_epoch=lambda epoch: epoch.epoch == 2)
    with pytest.raises(InputError, match="other loss weights"):
        fit(*make(loss_weights={}), checkpoint=checkpoint, resume=True)
    trainer, data = make()
    data["X"] = {name: x[::-1] if name in ("user", "place") else x for name, x in data["X"].items()}
    with pytest.raises(InputError, match="other data"):
        fit(trainer, data, checkpoint=checkpoint, resume=True)
    trainer, data = make()
    data["X"] = dict(reversed(data["X"].items()))
    assert_identical(fit(trainer, data, checkpoint=checkpoint, resume=True), fit(*make()))


def test_a_file_holds_the_signature_and_the_objective(case, tmp_path):
    model, data = case
    trainer = built(model, data)
    trainer.save(tmp_path / "model")
    loaded = hl.load(tmp_path / "model", model=model)
    assert_identical(loaded.parameters(), trainer.parameters())
    assert (loaded.loss, loaded.mean_loss(**data)) == (trainer.loss, trainer.mean_loss(**data))
    with pytest.raises(InputError, match="was built for a dict of"):
        loaded.predict(np.zeros((2, 3)))
    other = hl.load(tmp_path / "model", model=model, loss={next(iter(trainer.loss)): "mean"})
    assert np.isfinite(other.fit(data["X"])[0].loss)


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header["inputs"][0][1]["fields"].update(width=None),
        lambda header: header["inputs"][0][1]["fields"].update(aligned_with="z", sequences=True),
        lambda header: header.update(inputs=[["x", 3]]),
        lambda header: header.update(terms=[[None, 1]]),
        lambda header: header.update(terms=[[None, 1, "none"]]),
    ],
)
def test_a_file_of_built_in_parts_needs_no_code_and_is_checked(change, tmp_path):
    X, path = {"x": np.ones((2, 3))}, tmp_path / "model"
    trainer = hl.Trainer(nn.Sequential(nn.Dense(2)), ignore_label=np.nan).build(X)
    trainer.save(path)
    assert hl.load(path).mean_loss(X, [[0, 1], [np.nan] * 2]) == trainer.mean_loss(X, [[0, 1]] * 2)
    file = read_model(path)
    change(file.header)
    write_model(path, file.kind, file.header, file.tensors)
    with pytest.raises(FileError, match="damaged"):
        hl.load(path)


def test_a_profile_changes_no_weight(monkeypatch):
    monkeypatch.setitem(profiling._PROBE_SIZE, "cpu", 64)
    for trainer, data in (shop(), tagger()):
        before = trainer.build(data["X"]).parameters()
        assert len(trainer.profile(data["X"], data["y"]).kernels) > len(trainer.profile(data["X"]).kernels) > 0
        assert_identical(trainer.parameters(), before)


class Series(nn.Layer):
    def forward(self, scope, series):
        return scope.apply("dense", nn.Dense(1), series.values)


def test_a_declaration_decides_what_the_data_leaves_open():
    trainer = hl.Trainer(Series(), inputs={"series": nn.Input("numbers", sequences=True)}).build()
    trainer.set_parameters({"dense.weight": [[2]], "dense.bias": [0]})
    assert trainer.predict({"series": np.array([[1, 2, 3]])}).tolist() == [[[2], [4], [6]]]
    assert trainer.predict({"series": [[0.5]]})[0].tolist() == [[1]]


class Sum(nn.Layer):
    def forward(self, scope, a, b):
        return scope.apply("dense", nn.Dense(1), a.values + b.values)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (
            Series(),
            {"series": np.ones((2, 5))},
            r"no attribute 'values'.*as rows of 5 numbers.*sequences=True",
        ),
        (nn.Sequential(nn.Dense(1)), {"x": [[1.0, 2.0]]}, r"layer for rows.*'x' as sequences of numbers"),
        (Sum(), {"a": [[1.0]], "b": [[1.0]]}, "one shape.*aligned_with"),
        (Series(), {"serie": [[1.0]]}, "does not suit Series.forward.*a dict of 'serie'"),
        (Series(), ([[0.5]],), r"X\[0\] must hold a token id.*real numbers go in a dict"),
        (Series(), (np.ones((2, 4, 3)),), r"1 in each token of X\[0\], got 3.*real numbers go in a dict"),
        (Series(), {"series": np.ones((2, 3, 4, 5))}, r"must be a number or a row, got \(4, 5\)"),
        (Traced(lambda scope, x: x * 2), {"x": [[1]]}, "unsupported operand.*'x' as sequences of ids"),
        (Series(), {}, "at least one input"),
        (Series(), {0: [[1.0]]}, "keys of X must be the names"),
        (Series(), {"series": ["a", "b"]}, r"X\['series'\] must be an array of numbers"),
    ],
)
def test_a_first_input_that_the_model_cannot_take(model, X, message):
    with pytest.raises(InputError, match=message):
        hl.Trainer(model).predict(X)


def _changed(given, name, change):
    return given | {name: change(given[name])}


@pytest.mark.parametrize(
    ("part", "name", "change", "message"),
    [
        ("X", "place", lambda x: x[:, :1], r"built for 2 in each row of X\['place'\], got 1"),
        ("X", "place", lambda x: x[1:], r"same number of examples, and X\['words'\] has 5 and X\['place'\] has 4"),
        ("X", "place", lambda x: x * [1, np.inf], r"X\['place'\] must hold finite.*row 0, column 1"),
        ("X", "readings", lambda x: x[:, 1:], r"X\['readings'\] needs a token.*sequence 0 .* 4 tokens in X\['words'\]"),
        ("X", "readings", lambda x: x[:, :, 1], r"built for 2 in each token of X\['readings'\], got 1"),
        ("X", "history", lambda x: x * [[1], [np.nan]], r"X\['history'\] must hold finite.*sequence 0, token 1"),
        ("X", "history", lambda x: x[:, 0, 0], r"X\['history'\] must be a list of sequences"),
        ("y", "tag", lambda y: y[:, 1:], r"y\['tag'\] needs a target for each token"),
        ("y", "tag", lambda y: y * 0 + [0, 0, 3, 0], r"y\['tag'\] must hold a class number.*sequence 0, token 2"),
        ("y", "total", lambda y: y[1:], r"X has 5 rows and y\['total'\] has 4"),
        ("y", "total", lambda y: np.c_[y, y], r"'total' has 1 outputs, so y\['total'\] needs as many columns, got 2"),
        ("y", "total", lambda y: None, r"needs targets, and y\['total'\] is missing"),
        ("sample_weight", "tag", lambda x: x[:, 1:], r"sample_weight\['tag'\] needs a weight for each token"),
        ("sample_weight", "tag", lambda x: -x, r"sample_weight\['tag'\] must hold .* at least 0.*sequence 0, token 0"),
    ],
)
def test_wrong_data_is_named_with_its_place(part, name, change, message):
    data = Tagger.data(5, even=True)
    with pytest.raises(InputError, match=message):
        built(Tagger(), data).fit(**_changed(data, part, lambda given: _changed(given, name, change)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t, X, y: t.fit({"user": X["user"]}, y), "built for a dict of 'user', 'features', and X has 'user'"),
        (lambda t, X, y: t.predict(X | {"age": X["user"]}), "and X has 'features', 'user', 'age'"),
        (lambda t, X, y: t.fit(X, y["kind"]), "y must be a dict"),
        (lambda t, X, y: t.fit(X, y | {"kinds": 0}), "y has 'kinds', and there is a loss for 'amount', 'kind', 'size'"),
        (lambda t, X, y: t.fit(X, y | {"size": y["kind"]}), r"Mean takes no targets, so leave y\['size'\] out"),
        (lambda t, X, y: t.fit(X, y, validation=(X, {})), "In validation: The loss SquaredError needs targets"),
        (lambda t, X, y: t.predict(X, output="kinds"), "no output 'kinds': the model returns 'kind', 'amount', 'size'"),
        (lambda t, X, y: t.predict(X, out=np.empty((5, 3), np.float32)), "choose one of"),
        (lambda t, X, y: t.mean_loss(X, y, output="kinds"), "output must have a loss"),
        (lambda t, X, y: t.generate([[1]], start_id=0, end_id=0, max_length=1), "returns one tensor"),
        (lambda t, X, y: hl.Trainer(Shop()).fit(X, y), "so loss must be a dict"),
        (lambda t, X, y: hl.Trainer(Shop(), {"kinds": "mean"}).fit(X), "There is a loss for 'kinds'"),
        (lambda t, X, y: hl.Trainer(Shop(), t.loss, loss_weights={"kinds": 1}), "loss_weights has 'kinds'"),
        (lambda t, X, y: hl.Trainer(Shop(), t.loss, loss_weights={"kind": -1}), r"loss_weights\['kind'\] must be"),
        (lambda t, X, y: hl.Trainer(Shop(), ignore_label="pad"), "ignore_label must be a number"),
        (lambda t, X, y: hl.Trainer(Shop(), inputs={"user": "ids"}), "must be a dict with an hl.nn.Input"),
        (lambda t, X, y: hl.Trainer(Shop(), inputs={"users": nn.Input()}).build(X), "inputs declares 'users'"),
        (lambda t, X, y: hl.Trainer(Shop(), inputs={"user": nn.Input()}).build(), "needs its kind"),
        (lambda t, X, y: nn.Input("words"), "kind"),
    ],
)
def test_mistake(mistake, message):
    data = Shop.data(5)
    with pytest.raises(InputError, match=message):
        mistake(built(Shop(), data), data["X"], data["y"])


@pytest.mark.gpu
def test_inputs_on_the_gpu_give_outputs_there():
    cupy = pytest.importorskip("cupy")
    for model, data in ((Shop(), Shop.data(9)), (Tagger(), Tagger.data(9, even=True))):
        trainer = built(model, data, device="cuda", precision="fp32-strict")
        there = {part: {name: cupy.asarray(x) for name, x in given.items()} for part, given in data.items()}
        outputs = {name: x.get() for name, x in trainer.predict(there["X"]).items()}
        assert_close(outputs, trainer.predict(data["X"]), EXACT)
        assert_close(trainer.mean_loss(**there), trainer.mean_loss(**data), EXACT)
    assert_close(trainer.predict({"place": there["X"]["place"]}, output="total").get(), outputs["total"], EXACT)
