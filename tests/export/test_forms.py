"""The table of the ops' ONNX forms."""

import pytest

import hotloop.engine.trainer
import hotloop.ops.storage  # noqa: F401  # these register every op
from hotloop.errors import InputError
from hotloop.export.forms import FORMS, NOT_IN_PREDICTIONS, convert
from hotloop.export.onnx_graph import OnnxGraph
from hotloop.ir import Rows
from hotloop.ops.memory import buffer
from hotloop.ops.reductions import column_sum
from hotloop.ops.registry import OPS


def test_every_op_has_a_form_or_a_reason_to_need_none():
    assert sorted([*FORMS, *NOT_IN_PREDICTIONS]) == sorted(OPS), "Add the op to one table of export/forms.py."


def test_what_has_no_form_is_refused_by_name():
    x = buffer("x", Rows(2, "rows"), 3)
    with pytest.raises(InputError, match=r"'column_sum'.*losses and gradients"):
        convert(OnnxGraph("test"), [column_sum(x)], {"x": "x"}, {})
    with pytest.raises(InputError, match="reads 'x', which is neither"):
        convert(OnnxGraph("test"), [x + 1], {}, {})
