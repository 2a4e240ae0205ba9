"""ONNX Runtime gives what `Trainer.predict` does, for any model and any batch."""

import runpy
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn, ops
from hotloop.errors import FileError, InputError
from hotloop.ir import Rows, ordered
from hotloop.ops.memory import buffer
from tests.support.exported import assert_exports, assert_predicts, feed, session_of
from tests.support.models import Traced, TwoTables
from tests.support.named import Shop, Tagger
from tests.support.random_models import random_problem, random_sequence_layers
from tests.support.text import ROOT

VOCABULARY, WIDTH = 11, 24
LENGTHS = [[5, 0, 9, 1, 0, 0, 3, 20, 0], [0, 4], [7], [1], [0], [0, 0]]


def ids_of(lengths, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.integers(VOCABULARY, size=length) for length in lengths]


def built(model, X, **options):
    """With no parameter left at zero or one, where a fault in its use would not show."""
    trainer = hl.Trainer(model, seed=0, device="cpu", **options).build(X)
    generator = np.random.default_rng(0)
    trainer.set_parameters({name: x + generator.normal(0, 0.1, x.shape) for name, x in trainer.parameters().items()})
    return trainer


def shapes(ends):
    return {x.name: (x.type.removeprefix("tensor"), *x.shape) for x in ends}


@dataclass(frozen=True)
class OverTokens(nn.Layer):
    """A layer or a function of `(x, sequences)`, on looked-up tokens."""

    mixer: object

    def forward(self, scope, tokens):
        x = scope.apply("embedding", nn.Lookup(VOCABULARY, WIDTH), tokens)
        return (
            scope.apply("mixer", self.mixer, x, tokens) if isinstance(self.mixer, nn.Layer) else self.mixer(x, tokens)
        )


class CrossAttention(nn.Layer):
    def forward(self, scope, queries, memory):
        x, keys = (scope.apply("embedding", nn.Lookup(VOCABULARY, WIDTH), side) for side in (queries, memory))
        return scope.apply("attention", nn.Attention(4, kv_heads=2, rotary=nn.Rotary()), x, queries, keys, memory)


def _among_one_each(x, tokens):
    pooled = ops.pool(x, tokens)
    return ops.attention(pooled, pooled, pooled, tokens.one_each(), 2) + ops.shift(pooled, tokens.one_each(), -1)


MIXERS = {
    "attention": nn.Attention(3),
    "causal": nn.Attention(2, causal=True, dropout=0.5),
    "grouped": nn.Attention(6, kv_heads=2, scale=1.5, bias=False),
    "window": nn.Attention(2, window=3),
    "causal window": nn.Attention(4, causal=True, window=2, kv_heads=1, rotary=nn.Rotary(100)),
    "rotary": nn.Rotary(),
    "learned positions": nn.LearnedPositions(20),
    "convolution": nn.CausalConv(5, size=3, dilation=2, activation="gelu_tanh"),
    "block": nn.Block(nn.CausalConv(WIDTH), nn.FeedForward(8), norm=nn.LayerNorm(), norm_first=False),
    "attention pooling": nn.AttentionPooling(2),
    **{f"{kind} pooling": nn.Pooling(kind) for kind in ("mean", "first", "last")},
    "shifts": lambda x, tokens: ops.concat([ops.shift(x, tokens, -2), ops.shift(tokens.ids, tokens, 30)]),
    "centred": lambda x, tokens: x - tokens.for_each_token(ops.pool(x, tokens)),
    "one each": _among_one_each,
    "comparison": lambda x, tokens: x[:, 2:5] > 0,
    "constant table": lambda x, tokens: ops.take(ops.constant([[1.5], [2.5], [4.0]]), tokens.positions * 2 - 3),
}
MODELS = {name: OverTokens(mixer) for name, mixer in MIXERS.items()} | {
    "decoder": nn.Decoder(
        VOCABULARY, WIDTH, 2, nn.Block(nn.Attention(4, causal=True, kv_heads=2, rotary=nn.Rotary()), nn.SwiGLU(16))
    ),
    "sparse tables": TwoTables(),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_sequences_of_any_lengths(name, tmp_path):
    trainer = built(MODELS[name], None)
    session = session_of(trainer, tmp_path)
    for lengths in LENGTHS:
        for spare in (0, 3):
            assert_predicts(session, trainer, (ids_of(lengths),), spare)
    assert len(session.run(None, feed(session, ([],)))[0]) == 0


@pytest.mark.parametrize("model", [CrossAttention(), nn.Transformer(VOCABULARY, WIDTH, 2, 2, 16, tie_embeddings=True)])
def test_attention_to_other_sequences(model, tmp_path):
    trainer = built(model, None)
    session = session_of(trainer, tmp_path)
    for first, second in [([3, 0, 5, 0, 2], [4, 2, 0, 0, 9]), ([2], [6]), ([0], [3]), ([3, 1], [0, 0])]:
        assert_predicts(session, trainer, (ids_of(first), ids_of(second, seed=1)), spare=0)


def test_named_rows(tmp_path):
    trainer = built(Shop(), Shop.data(2)["X"], **Shop().options)
    session = session_of(trainer, tmp_path)
    assert shapes(session.get_inputs()) == {"user": ("(int64)", "rows"), "features": ("(float)", "rows", 3)}
    assert [x.name for x in session.get_outputs()] == ["kind", "amount", "size"]
    for count in (1, 37):
        assert_predicts(session, trainer, Shop.data(count)["X"])


@pytest.fixture(scope="module")
def tagger():
    return built(Tagger(), Tagger.data(4)["X"], **Tagger().options)


def test_named_sequences_aligned_and_not(tagger, tmp_path):
    session = session_of(tagger, tmp_path)
    assert shapes([*session.get_inputs(), *session.get_outputs()]) == {
        "words": ("(int64)", "rows", "words_length"),
        "readings": ("(float)", "rows", "words_length", 2),
        "history": ("(float)", "rows", "history_length", 1),
        "place": ("(float)", "rows", 2),
        "words_lengths": ("(int64)", "rows"),
        "history_lengths": ("(int64)", "rows"),
        "tag": ("(float)", "rows", "words_length", 3),
        "echo": ("(float)", "rows", "history_length", 1),
        "total": ("(float)", "rows", 1),
    }
    for data in (Tagger.data(30), Tagger.data(1), Tagger.data(3, even=True)):
        assert_predicts(session, tagger, data["X"])


@pytest.mark.parametrize(
    ("outputs", "inputs"), [("total", ["place"]), (["total", "echo"], ["history", "place", "history_lengths"])]
)
def test_chosen_outputs_take_only_their_inputs(tagger, tmp_path, outputs, inputs):
    session = session_of(tagger, tmp_path, outputs=outputs)
    assert [x.name for x in session.get_inputs()] == inputs
    assert [x.name for x in session.get_outputs()] == np.atleast_1d(outputs).tolist()
    assert_predicts(session, tagger, Tagger.data(5)["X"])


def test_ids_in_several_columns_and_names_that_are_taken(tmp_path):
    class Model(nn.Layer):
        def forward(self, scope, x, x_lengths):
            own = scope.apply("own", nn.Lookup(VOCABULARY, 2), x_lengths)
            return {"x": ops.pool(scope.apply("tokens", nn.Lookup(VOCABULARY, 3), x), x), "": own}

    X = {"x": np.arange(12).reshape(2, 3, 2) % VOCABULARY, "x_lengths": np.array([[1, 2, 3], [4, 5, 6]])}
    trainer = built(Model(), X)
    actual = session_of(trainer, tmp_path).run(["x_", "_"], X | {"x_lengths_": np.array([3, 3])})
    for one, expected in zip(actual, trainer.predict(X).values(), strict=True):
        np.testing.assert_allclose(one, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_model(seed, tmp_path):
    problem = random_problem(seed)
    trainer = hl.Trainer(problem.model, seed=seed, device="cpu").build(problem.X.shape[1])
    traced = problem.model.forward(nn.Scope(training=False), buffer("X", Rows(2, "rows"), problem.X.shape[1]))
    is_pairwise = any(value.op == "live_rows" for value in ordered([traced]))
    with pytest.raises(InputError, match="pairwise") if is_pairwise else nullcontext():
        assert_predicts(session_of(trainer, tmp_path), trainer, problem.X)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_model_of_sequences_of_numbers(seed, tmp_path):
    width, layers = random_sequence_layers(seed)

    class Model(nn.Layer):
        def forward(self, scope, series):
            x = series.values
            for number, layer in enumerate(layers):
                x = scope.apply(str(number), layer, x, series)
            return x

    X = {"series": [np.random.default_rng(length).standard_normal((length, width)) for length in LENGTHS[0]]}
    trainer = built(Model(), X)
    assert_predicts(session_of(trainer, tmp_path), trainer, X)


def test_the_recommender_exports_the_average_of_its_sparse_tables(native_default_setting, tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "recommender.py"))
    X, y = example["synthetic_ratings"](400, users=20, items=1000)
    options = {"average": 0.9, "batch_size": 50, "seed": 0, **native_default_setting.options}
    trainer = hl.Trainer(example["Recommender"](20, 1000), optimizer=hl.optim.AdamW(0.05), **options)
    trainer.fit(X, y, epochs=2)
    assert_exports(trainer, X, tmp_path)
    if trainer.device == "cpu":
        assert_predicts(session_of(trainer, tmp_path), trainer, X)


@pytest.mark.parametrize(
    ("tokens", "length"),
    [([VOCABULARY], 1), ([-1], 1), ([0] * 21, 21), ([0, 0], 3)],
    ids=["id past the table", "negative id", "position past the table", "length past the array"],
)
def test_what_predict_refuses_fails_in_the_runtime_too(tokens, length, tmp_path):
    session = session_of(built(MODELS["learned positions"], None), tmp_path)
    with pytest.raises(Exception, match="Gather"):
        session.run(None, {"tokens": np.array([tokens]), "tokens_lengths": np.array([length])})


class TwoTowers(nn.Layer):
    def forward(self, scope, query, item):
        a, b = scope.apply("query", nn.Dense(4), query), scope.apply("item", nn.Dense(4), item)
        scores = ops.log_softmax(ops.pairwise(a, b))
        loss = -ops.row_sum(scores * ops.equal(ops.row_index(scores), ops.column_index(scores)))
        return {"query_vector": a, "item_vector": b, "loss": loss}


def test_a_loss_across_the_batch_is_left_out_unless_it_is_asked_for(tmp_path):
    X = dict(zip(("query", "item"), np.random.default_rng(0).standard_normal((2, 6, 3)), strict=True))
    trainer = built(TwoTowers(), X, loss={"loss": "mean"})
    with pytest.raises(InputError, match=r"'loss' cannot be exported.*pairwise"):
        trainer.export(tmp_path / "model.onnx", outputs=["item_vector", "loss"])
    with pytest.warns(UserWarning, match="'loss' is left out") as caught:
        session = session_of(trainer, tmp_path)
    assert caught[0].filename.endswith("exported.py")
    assert [x.name for x in session.get_outputs()] == ["query_vector", "item_vector"]
    assert_predicts(session, trainer, X)


@pytest.mark.parametrize(
    "mixer",
    [
        lambda x, tokens: x * (tokens.positions / tokens.longest),
        lambda x, tokens: x * (tokens.positions < tokens.longest - 1),
        lambda x, tokens: x + tokens.count,
        lambda x, tokens: ops.shift(x, tokens, tokens.longest - 1),
        lambda x, tokens: sum(ops.shift(x, tokens, by) for by in range(tokens.longest)),
    ],
)
def test_a_capacity_is_never_written_into_a_file(mixer, tmp_path):
    with pytest.raises(InputError, match="output cannot be exported"):
        built(OverTokens(mixer), None).export(tmp_path / "model.onnx")


def test_an_output_that_depends_on_no_input_has_a_row_for_each(tmp_path):
    trainer = built(Traced(lambda scope, x: scope.noise(x) + scope.parameter("mean", (3,), 1.0)), 3)
    assert_predicts(session_of(trainer, tmp_path), trainer, np.zeros((4, 3)))


def test_mistakes(tagger, tmp_path):
    for outputs in ("tags", [], ["tag", None], 3):
        with pytest.raises(InputError, match=r"outputs must name.*'tag', 'echo', 'total'"):
            tagger.export(tmp_path / "model.onnx", outputs=outputs)
    with pytest.raises(InputError, match="no parameters yet"):
        hl.Trainer(nn.Dense(1)).export(tmp_path / "model.onnx")
    with pytest.raises(FileError, match="does not exist"):
        tagger.export(tmp_path / "absent" / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_weights_too_large_for_a_file_are_refused_and_the_earlier_file_stays(tagger, tmp_path, monkeypatch):
    monkeypatch.setattr("hotloop.export.onnx_graph._MOST_BYTES", 1000)
    path = tmp_path / "model.onnx"
    assert tagger.export(path, outputs="total") == f"{path}: input place; output total"
    earlier = path.read_bytes()
    with pytest.raises(InputError, match="less than 2 GB"):
        tagger.export(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == earlier


def test_only_an_export_imports_onnx():
    program = "import sys, hotloop as hl; hl.Trainer, hl.Translator, hl.MLPRegressor; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
