"""Holding rows out."""

import numpy as np
import pytest

from hotloop.data.splits import split_rows


@pytest.mark.parametrize("count", [5_000, 1_100_000])
def test_each_class_gives_up_its_share_and_never_its_last_row(count):
    classes = np.r_[np.arange(count - 100) % 5 == 0, 2:102].astype(np.int32)
    kept, held = split_rows(count, 0.2, 0, classes)
    np.testing.assert_array_equal(np.sort(np.r_[kept, held]), np.arange(count))
    np.testing.assert_allclose(np.bincount(classes[held]) / np.bincount(classes)[:2], 0.2, atol=0.003)
    assert len(np.unique(classes[kept])) == 102
