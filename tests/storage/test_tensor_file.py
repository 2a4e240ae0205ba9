"""The safetensors library reads what hotloop writes."""

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from hotloop.errors import InputError
from hotloop.storage.tensor_file import write_tensors


def test_every_type_and_layout_comes_back(tmp_path):
    matrix = np.arange(15).reshape(3, 5)
    types = ["?", ml_dtypes.bfloat16, "f2", "f4", "f8", ">f4", *(kind + size for kind in "iu" for size in "1248")]
    tensors = {f"é {number}": matrix.astype(dtype) for number, dtype in enumerate(types)}
    tensors |= {"transposed": matrix.T, "strided": matrix[:, ::2], "empty": matrix[:0], "scalar": np.array(2.5)}
    write_tensors(tmp_path / "file", tensors, {"note": '"é"'})
    found = safetensors.numpy.load_file(tmp_path / "file")
    assert found.keys() == tensors.keys()
    for name, array in tensors.items():
        assert found[name].dtype.name == array.dtype.name and np.array_equal(found[name], array)
    with safetensors.safe_open(tmp_path / "file", "numpy") as file:
        assert file.metadata() == {"note": '"é"'}


def test_a_type_that_the_format_lacks(tmp_path):
    with pytest.raises(InputError, match="cannot hold words, an array of type <U1"):
        write_tensors(tmp_path / "file", {"words": np.array(["a"])}, {})
