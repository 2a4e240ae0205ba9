"""How much work a graph holds, for decisions that must not depend on a clock."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hotloop.ir import Value, ordered
from hotloop.ops.products import depth_of
from hotloop.ops.registry import Kind, kind_of


@dataclass(frozen=True)
class Work:
    operations: int  # floating-point operations in products, plus one for each element of every value
    elements: int  # in the operands and results of products, which any implementation must move


def product_operations(values: Iterable[Value]) -> int:
    return sum(2 * x.rows.size * x.width * depth_of(x) for x in values if kind_of(x) is Kind.PRODUCT)


def work_of(roots: Sequence[Value]) -> Work:
    values = ordered(roots)
    products = [x for x in values if kind_of(x) is Kind.PRODUCT]
    elements = sum(x.rows.size * x.width for product in products for x in (product, *product.inputs))
    passed_over = set(roots)  # all but the matrices that only have rows looked up in them
    for value in values:
        passed_over.update(value.inputs[1:] if kind_of(value) is Kind.LOOKUP else value.inputs)
    return Work(product_operations(products) + sum(x.rows.size * x.width for x in passed_over), elements)
