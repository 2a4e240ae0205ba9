"""`assign_at`, which writes some rows of a buffer and leaves the others alone."""

import numpy as np
import pytest

from hotloop.ir import ONE, DType, Rows
from hotloop.ops import maximum
from hotloop.ops.memory import assign_at, buffer, take
from hotloop.ops.tensor import real


def on_device(backend, array, rows_are_padded=False):
    height, width = array.shape
    padded = np.zeros((backend.padded(height) if rows_are_padded else height, backend.padded(width)), array.dtype)
    padded[:height, :width] = array
    return backend.adopt(padded)


@pytest.mark.parametrize(("rows", "width"), [(Rows(37, "rows"), 1), (Rows(37, "rows"), 300), (Rows(5), 5), (ONE, 3)])
def test_rows_are_updated_in_place_and_a_negative_index_writes_nothing(rows, width, default_setting):
    backend, generator = default_setting.backend(), np.random.default_rng(0)
    values = generator.standard_normal((50, width), np.float32)
    ids = generator.permutation(50)[: rows.size, None].astype(np.int32)
    ids[1::3] = -1
    memory = {"table": on_device(backend, values, True), "ids": on_device(backend, ids, not rows.name)}
    memory["marks"] = on_device(backend, np.zeros_like(values), True)
    table, index = buffer("table", Rows(50), width), buffer("ids", rows, dtype=DType.INT)
    stores = [
        assign_at(table, take(table, maximum(index, 0)) * 2 + 1, index),
        assign_at(buffer("marks", Rows(50), width), real(7.0), index),
    ]
    backend.compile(stores, memory).run({})

    written = ids[ids >= 0]
    expected = {name: np.zeros(memory[name].shape, np.float32) for name in ("table", "marks")}
    expected["table"][:50, :width] = values
    expected["table"][written, :width] = values[written] * 2 + 1
    expected["marks"][written, :width] = 7
    for name, array in expected.items():
        assert np.array_equal(backend.read(memory[name]), array)


def test_of_rows_that_name_one_the_largest_is_kept(default_setting):
    backend, generator = default_setting.backend(), np.random.default_rng(0)
    ids = generator.integers(-1, 16, (600, 1), np.int32)
    numbers = generator.integers(0, 1000, (600, 1), np.int32)
    held = np.array([[0], [2000]] * 8, np.int32)
    memory = {name: backend.adopt(x.copy()) for name, x in {"ids": ids, "numbers": numbers, "held": held}.items()}
    x, index = (buffer(name, Rows(600, "rows"), dtype=DType.INT) for name in ("numbers", "ids"))
    backend.compile([assign_at(buffer("held", Rows(16), dtype=DType.INT), x, index, keep_largest=True)], memory).run({})
    expected = [[max(held[row, 0], numbers[ids == row].max())] for row in range(16)]
    assert backend.read(memory["held"]).tolist() == expected
