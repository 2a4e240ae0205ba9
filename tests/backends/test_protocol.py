"""What every backend does besides compiling graphs."""

import numpy as np
import pytest

from hotloop.ops.random import permutation


@pytest.mark.parametrize(("count", "key"), [(1, 0), (17, -5), (1024, 2**31 - 1), (4099, -(2**31))])
def test_the_shuffle_is_the_same_everywhere(count, key, default_setting):
    backend = default_setting.backend()
    order = backend.empty((count, 1), np.int32)
    backend.shuffle(order, key)
    assert np.array_equal(backend.read(order)[:, 0], permutation(count, key))


@pytest.mark.parametrize(("dtype", "number"), [(np.float32, 0.1), (np.float32, 0), (np.int32, -(2**31) + 1)])
def test_fill_sets_every_element_exactly(dtype, number, default_setting):
    backend = default_setting.backend()
    array = backend.empty((33, 3), dtype)
    backend.fill(array, number)
    assert np.array_equal(backend.read(array), np.full((33, 3), number, dtype))


def test_read_gives_a_copy_of_what_was_written(default_setting):
    backend, values = default_setting.backend(), np.arange(6, dtype=np.float32).reshape(2, 3)
    array = backend.zeros((2, 3), np.float32)
    before = backend.read(array)
    backend.write(array, values)
    assert not before.any()
    assert np.array_equal(backend.read(array), values)
    assert np.array_equal(backend.read(backend.adopt(values)), values)


def test_these_tests_see_nan_in_memory_that_nothing_has_written(default_setting):
    backend = default_setting.backend()
    assert np.isnan(backend.read(backend.empty((5, 3), np.float32))).all()
