"""What a program is lowered for. Plain data, so that lowering needs no GPU."""

from dataclasses import dataclass

from hotloop.backends.precision import Precision
from hotloop.compiler.regions import FusionRules
from hotloop.sizes import ceil_div, round_up

LARGEST_PADDING = 64


@dataclass(frozen=True)
class Card:
    name: str
    architecture: int  # compute capability times ten
    multiprocessors: int
    shared_memory: int  # the most bytes that one block may use
    memory: int
    driver: int = 13000  # the newest CUDA that its driver supports, as in 12080 for 12.8
    hopper_features: bool = True  # False keeps a newer card to what sm_80 has

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel can be set up while the one before it drains (programmatic dependent launch).

        It came with Hopper, and CUDA graphs can hold such a launch since 12.3.
        """
        return self.architecture >= 90 and self.driver >= 12030 and self.hopper_features

    @property
    def copies_tiles(self) -> bool:
        """Whether kernels use the copy engine (TMA). Later cards have one too, on which nothing has been timed."""
        return self.architecture == 90 and self.hopper_features


@dataclass(frozen=True)
class Target:
    card: Card
    precision: Precision
    deterministic: bool
    members: int = 1  # for each of which a launch does its work

    @property
    def multiprocessors(self) -> int:
        """Those that one member's programs must fill."""
        return ceil_div(self.card.multiprocessors, self.members)

    @property
    def relays_from(self) -> int:
        """The elements of a product that give most relays a tile for each team, or 0 where there are no relays."""
        has_relays = self.card.copies_tiles and self.precision.uses_tensor_cores
        return 3 * 128 * 128 * self.multiprocessors // 2 if has_relays else 0

    def fusion_rules(self) -> FusionRules:
        # Beside whole rows, a narrow product keeps its weights in shared memory in two orientations, and a block of
        # rows in two more. IEEE products are unrolled along the summed axis, which only suits a short one.
        size = 2 if self.precision.halves else 4
        weights = next((x for x in (16384, 8192) if 4 * x * size <= self.card.shared_memory), 4096)
        if not self.precision.uses_tensor_cores:
            weights = 0
        sizes = {"narrow": 64, "contracted": 16, "resident": 16384, "few": 4}
        paired_from = self.relays_from if self.precision.halves else 0  # in fp32 a relay has no room for a pair
        return FusionRules(**sizes, weights=weights, paired_from=paired_from, recompute=True, enabled=True)


def padded(size: int) -> int:
    """Rows start on 16 bytes, as tensor cores need, and long ones on a cache line. A single column stays a vector."""
    return 1 if size == 1 else round_up(size, 8 if size <= 512 else LARGEST_PADDING)
