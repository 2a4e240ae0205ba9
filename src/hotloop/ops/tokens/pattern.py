"""The settings of an attention."""

from dataclasses import dataclass

from hotloop.errors import InputError

HEAD_SIZE_LIMIT = 128


@dataclass(frozen=True)
class Pattern:
    """Everything about an attention that is fixed when it is traced. Lengths are the longest on each side.

    key_heads: of keys and values. Each serves a *group* of neighbouring heads of queries.
    window: a query sees only the keys that are fewer than so many places from it. 0 is for no limit.
    """

    heads: int
    key_heads: int
    head_size: int
    count: int
    query_length: int
    key_length: int
    causal: bool
    window: int
    scale: float
    dropout: float

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    @property
    def key_width(self) -> int:
        return self.key_heads * self.head_size

    @property
    def group(self) -> int:
        return self.heads // self.key_heads


def require_heads(width: int, heads: int) -> None:
    if width % heads or width // heads > HEAD_SIZE_LIMIT:
        rule = f"a multiple of heads, with at most {HEAD_SIZE_LIMIT} columns a head"
        raise InputError(f"width must be {rule}, got width {width} and {heads} heads.")
