"""Values and the walks over them."""

from hotloop.ir import ONE, DType, Rows, Value, consumers, ordered


def node(*inputs, rows=ONE, width=1, **attributes):
    return Value("node", inputs, rows, width, DType.REAL, attributes)


def test_ordered_lists_each_value_once_after_its_inputs():
    top = node()
    left, unrelated, right = node(top), node(top), node(top, top)
    bottom = node(right, left)
    assert ordered([bottom, left]) == [top, left, right, bottom]
    assert ordered([unrelated]) == [top, unrelated]


def test_ordered_stops_at_inputs_and_never_at_roots():
    first = node()
    second = node(first)
    third = node(second)
    assert ordered([third], stop=lambda value: value in (second, third)) == [third]


def test_a_deep_graph_needs_no_recursion():
    value = node()
    for _ in range(5000):
        value = node(value)
    assert len(ordered([value])) == 5001


def test_consumers_are_distinct():
    top = node()
    square, other = node(top, top), node(top)
    assert consumers([top, square, other]) == {top: [square, other], square: [], other: []}


def test_values_compare_by_identity():
    assert len({node(), node()}) == 2


def test_only_rows_of_one_name_line_up():
    source, target = node(rows=Rows(8, "source"), width=3), node(rows=Rows(8, "target"), width=3)
    assert source.shape == target.shape == (8, 3)
    assert not source.shaped_like(target)
    assert source.shaped_like(node(rows=Rows(8, "source"), width=3))


def test_a_batch_of_one_row_is_not_a_scalar():
    assert node().is_scalar
    assert not node(rows=Rows(1, "rows")).is_scalar


def test_a_value_prints_its_name_or_op_and_its_shape():
    assert repr(node(rows=Rows(8), width=3)) == "node[8x3]"
    assert repr(node(name="step")) == "step[1x1]"
