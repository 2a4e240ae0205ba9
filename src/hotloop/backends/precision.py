"""What each precision means on a GPU."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Precision:
    """Sums, statistics, parameters and the optimizer's state are in fp32 in all of them.

    products: how the operands of a matrix product are rounded. With "ieee" they are not, and tensor cores stay idle.
    attention: the same for the products inside attention.
    """

    name: str
    products: Literal["bf16", "tf32", "ieee"]
    attention: Literal["bf16", "ieee"]

    @property
    def halves(self) -> bool:
        """Whether products read bf16 from memory, so that wide activations are stored in it."""
        return self.products == "bf16"

    @property
    def operand_type(self) -> str:
        return "bf16" if self.halves else "fp32"

    @property
    def rounds_to_tf32(self) -> bool:
        return self.products == "tf32"

    @property
    def uses_tensor_cores(self) -> bool:
        return self.products != "ieee"


PRECISION_BY_NAME = {
    precision.name: precision
    for precision in (
        Precision("bf16", products="bf16", attention="bf16"),
        Precision("fp32", products="tf32", attention="bf16"),
        Precision("fp32-strict", products="ieee", attention="ieee"),
    )
}
