"""The plain lookup table. Sparse updates are tested with the training step."""

import numpy as np
import pytest

import hotloop as hl
from hotloop import nn
from hotloop.errors import InputError
from tests.support.bounds import assert_close, assert_identical, bound
from tests.support.models import Probe


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("columns", [1, 3])
def test_outputs_and_gradients_match_pytorch(columns, sparse, default_setting):
    from tests.support.pytorch import functional, tensors, torch

    generator = np.random.default_rng(0)
    ids, y = generator.integers(0, 9, (20, columns)), generator.standard_normal((20, 5 * columns))
    trainer = default_setting.trainer(nn.Lookup(11, 5, sparse), Probe())
    gradients = trainer.gradients({"ids": ids}, y)[1]
    weight = tensors(trainer.parameters())["weight"]
    outputs = functional.embedding(torch.tensor(ids), weight).flatten(1)
    (outputs * torch.tensor(y)).sum(1).mean().backward()
    assert_close(trainer.predict({"ids": ids}), outputs.detach().numpy(), bound(default_setting))
    assert_close(gradients["weight"], weight.grad.numpy(), bound(default_setting))


@pytest.mark.parametrize(("width", "options"), [(5, {"average": 0.5}), (40, {"deterministic": True})])
def test_several_columns_train_beneath_a_dense_layer(width, options, default_setting):
    generator = np.random.default_rng(0)
    X, y = {"x": generator.integers(0, 9, (12, 3))}, generator.standard_normal(12)
    options = options | {"optimizer": hl.optim.SGD(0.5), "batch_size": 8, "seed": 0}
    sparse, dense = (nn.Sequential(nn.Lookup(11, width, x), nn.Dense(80, "tanh"), nn.Dense(1)) for x in (True, False))
    moved = []
    for trainer in (default_setting.trainer(sparse, **options), hl.Trainer(dense, **options)):
        start = trainer.build(X).parameters()["0.weight"]
        trainer.fit(X, y)
        moved.append({"table": trainer.parameters()["0.weight"] - start, "outputs": trainer.predict(X)})
    assert_close(*moved, bound(default_setting, "model"))


def test_a_model_file_keeps_a_table_sparse(tmp_path):
    trainer = hl.Trainer(nn.Lookup(11, 5, sparse=True), seed=0)
    trainer.fit({"ids": np.arange(4)}, np.ones((4, 5)))
    trainer.save(tmp_path / "model")
    loaded = hl.load(tmp_path / "model")
    assert loaded.model == trainer.model
    assert_identical(loaded.parameters(), trainer.parameters())


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("wrong", [-1, 11])
def test_an_id_outside_the_table_is_refused_with_its_place(wrong, sparse):
    with pytest.raises(InputError, match=rf"X\['ids'\].*{wrong}.*row 2, column 1"):
        hl.Trainer(nn.Lookup(11, 5, sparse)).fit({"ids": np.array([[0, 1], [10, 2], [3, wrong]])}, np.ones((3, 10)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Lookup(0, 5), "count must be a positive integer"),
        (lambda: nn.Lookup(2**31, 5), "count must be below 2,147,483,648"),
        (lambda: nn.Lookup(11, 1.5), "width must be a positive integer"),
        (lambda: hl.Trainer(nn.Lookup(11, 5)).build(1), "Lookup takes integer ids.* in a dict"),
    ],
)
def test_mistake(make, message):
    with pytest.raises(InputError, match=message):
        make()
