"""In bf16, what a rounded copy would spoil is kept in fp32."""

import numpy as np
import pytest

from hotloop import nn, ops
from tests.support.bounds import assert_close, bound
from tests.support.models import Traced


@pytest.mark.parametrize(
    ("activation", "is_largest"),
    [
        ("identity", lambda x: x >= ops.row_max(x)),
        ("softmax", lambda x: ops.equal(x, ops.row_max(x))),
        ("identity", lambda x: x - ops.row_max(x) > -1e-9),
    ],
)
def test_a_rows_maximum_equals_one_of_its_elements_in_a_later_kernel(activation, is_largest, cuda_setting):
    def count_of_largest(scope, x):
        scores = scope.apply("scores", nn.Dense(32, activation), x)
        later = scope.apply("later", nn.Sequential(nn.Dense(96), nn.Dense(32)), scores * scores)
        return ops.row_sum(is_largest(scores) * (later * 0 + scope.parameter("one", (32,), 1.0)))

    X = np.random.default_rng(0).standard_normal((16, 10))
    trainer = cuda_setting.trainer(Traced(count_of_largest), "mean")
    loss, gradients = trainer.gradients(X)
    # Scores may tie where a library's product stored them in bf16.
    assert min(trainer.predict(X).min(), loss, gradients["one"].sum()) > 0.999
    assert loss < 1.2


@pytest.mark.parametrize("wave", ["sin", "cos"])
def test_large_angles_that_are_stored_keep_their_digits(wave, cuda_setting):
    frequencies = 0.9 ** np.arange(16)

    def waves(scope, time):
        angles = time * ops.constant(frequencies)
        return getattr(ops, wave)(2 * ops.concat([angles, angles])) @ scope.parameter("weight", (32, 32), np.eye(32))

    times = np.arange(300.0, 308)[:, None]
    expected = getattr(np, wave)(2 * times * np.tile(frequencies, 2))
    assert_close(cuda_setting.trainer(Traced(waves)).predict(times), expected, bound(cuda_setting))
