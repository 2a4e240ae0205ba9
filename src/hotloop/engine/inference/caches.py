"""The decoding rules: how an op that looks at earlier tokens does so from a cache, with one new token in each row.

An op whose kind keeps to its own row needs no rule. Any other op on the decoded rows has one here, or is refused.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NoReturn

from hotloop import ops
from hotloop.compiler.simplify import rebuild
from hotloop.errors import InputError
from hotloop.ir import DType, Rows, ordered
from hotloop.ops import Tensor
from hotloop.ops.memory import assign_at, buffer, take
from hotloop.ops.registry import Kind, kind_of
from hotloop.ops.tensor import row_index
from hotloop.ops.tokens.attention import cached_attention

ANCESTRY_AS_COLUMN = "ancestry as a column"  # the name of a second view of its memory

# What a model's author calls the ops that are refused. Any other goes by its own name.
_PUBLIC_NAMES = {"sum_by_sequence": "ops.pool", "row_index": "ops.row_index or for_each_token"}


@dataclass(frozen=True)
class Slots:
    """Where the tokens lie in every cache. A *slot* is a row of it.

    Row r writes slot `step * rows + r`. After those of all steps come the packed prompts, which beams share.

    step: a scalar, from 0.
    start: each row's position at step 0.
    ancestry: for each row and each position before its own, the slot of that token.
    """

    step: Tensor
    start: Tensor
    ancestry: Tensor
    first_of_prompts: int
    count: int

    @property
    def position(self) -> Tensor:
        return self.start + self.step

    def written_by(self, row: Tensor) -> Tensor:
        return self.step * row.rows.size + row

    def behind(self, by: int) -> Tensor:
        """For each row, the slot of the token so many places back, or else that of its first."""
        rows, width = self.ancestry.rows, self.ancestry.width
        column = buffer(ANCESTRY_AS_COLUMN, Rows(rows.size * width), dtype=DType.INT)
        return take(column, row_index(rows) * width + ops.maximum(self.position - by, 0))


@dataclass(frozen=True)
class _Rule:
    """
    remembered: `(value, decoded rows)` to the inputs that later tokens need, which its cache holds side by side.
        It refuses the forms of the op that cannot be decoded.
    cached: `(value, cache, slots)` to the same value, for one new token in each row.
    writes_cache: `cached` also stores the new token.
    rounded: it is enough to keep them as the operands of products are kept.
    replaced: the places of inputs that say where the earlier tokens lie, and which `cached` does without.
    """

    remembered: Callable[[Tensor, Rows], tuple[Tensor, ...]]
    cached: Callable[[Tensor, Tensor, Slots], Tensor]
    writes_cache: bool = False
    rounded: bool = False
    replaced: tuple[int, ...] = ()


def _keys_and_values(value: Tensor, rows: Rows) -> tuple[Tensor, ...]:
    _, keys, values, *_ = value.inputs
    if keys.rows != rows:  # attention to the source
        return ()
    if not value.attributes["pattern"].causal:
        raise InputError("To generate, all attention to the target must be causal.")
    return keys, values


def _shifted_rows(value: Tensor, rows: Rows) -> tuple[Tensor, ...]:
    if value.rows != value.inputs[0].rows:
        _refuse("ops.pairwise")
    if value.attributes["by"] <= 0:
        _refuse("ops.shift from later tokens")
    return value.inputs[:1]


_RULES = {
    "attention": _Rule(
        _keys_and_values,
        lambda value, cache, slots: cached_attention(value, cache, slots.ancestry, slots.start, slots.step),
        writes_cache=True,
        rounded=True,
    ),
    "row_shift": _Rule(
        _shifted_rows, lambda value, cache, slots: take(cache, slots.behind(value.attributes["by"])), replaced=(1,)
    ),
}


def require_decodable(logits: Tensor, if_longer: Tensor) -> None:
    """Refuses a model that would give other logits for one token at a time than for the whole sequence.

    if_longer: its logits from a trace that differs only in the `longest` of the decoded sequences.
    """
    rows = logits.rows
    replaced = {value.inputs[at] for value in _remembered(logits) for at in _RULES[value.op].replaced}
    for_shape = {value.inputs[1] for value in ordered([logits]) if value.op == "spread"}
    for value in ordered([logits], stop=(replaced | for_shape).__contains__):
        is_about_the_rows = kind_of(value) is Kind.LEAF and value.attributes.get("rows", value.rows) == rows
        if is_about_the_rows and value.op != "buffer":  # the buffers are the tokens and their positions
            _refuse(_PUBLIC_NAMES.get(value.op, value.op))
    if _leaves(logits) != _leaves(if_longer):
        _refuse("Sequences.longest")


def _leaves(logits: Tensor) -> list[tuple[object, object]]:
    """The number of each constant, and the name of each matrix."""
    return [(x.attributes.get("number"), x.attributes.get("name")) for x in ordered([logits]) if not x.inputs]


def with_caches(logits: Tensor, slots: Slots, stored_as: DType) -> tuple[Tensor, list[Tensor]]:
    """The logits for one new token in each row, and the stores that must go with them."""
    caches = _caches(logits, slots, stored_as)
    stores: dict[Tensor, Tensor] = {}

    def apply_rule(original: Tensor, value: Tensor) -> Tensor:
        if original not in caches:
            return value
        rule, cache = _RULES[value.op], caches[original]
        if not rule.writes_cache:
            new = ops.concat(rule.remembered(value, logits.rows))
            stores[cache] = assign_at(cache, new, slots.written_by(row_index(logits.rows)))
        return rule.cached(value, cache, slots)

    (cached,) = rebuild([logits], apply_rule)
    return cached, list(stores.values())


def prefill(logits: Tensor, slots: Slots, stored_as: DType) -> list[Tensor]:
    """From the model's logits for packed prompts, the stores that fill those caches. They compute no logits."""
    index = row_index(logits.rows) + slots.first_of_prompts
    readers = {cache: value for value, cache in _caches(logits, slots, stored_as).items()}
    return [
        assign_at(cache, ops.concat(_RULES[value.op].remembered(value, logits.rows)), index)
        for cache, value in readers.items()
    ]


def _caches(logits: Tensor, slots: Slots, stored_as: DType) -> dict[Tensor, Tensor]:
    """For each value that needs one. They are numbered in order, so every trace of a model has the same.

    Values that remember the same, as the taps of a convolution do, share one.
    """
    shared: dict[Hashable, Tensor] = {}
    caches = {}
    for value, parts in _remembered(logits).items():
        dtype = stored_as if _RULES[value.op].rounded else parts[0].dtype
        cache = buffer(f"cache {len(shared)}", Rows(slots.count, "cache"), sum(x.width for x in parts), dtype)
        caches[value] = shared.setdefault((value.op, parts), cache)
    return caches


def _remembered(logits: Tensor) -> dict[Tensor, tuple[Tensor, ...]]:
    """The values that look at earlier tokens, in order, each with what it needs of them."""
    found = {}
    for value in ordered([logits]):
        if all(x.rows != logits.rows for x in _read_across_rows(value)):
            continue
        if value.op not in _RULES:
            _refuse(_PUBLIC_NAMES.get(value.op, value.op))
        if parts := _RULES[value.op].remembered(value, logits.rows):
            found[value] = parts
    return found


def _read_across_rows(value: Tensor) -> tuple[Tensor, ...]:
    """The inputs of which a row of the result may depend on other rows than its own."""
    kind = kind_of(value)
    if kind in (Kind.POINTWISE, Kind.ROW_REDUCTION, Kind.VIEW):
        return ()
    if kind is Kind.LOOKUP:
        return value.inputs[:1]
    if kind is Kind.PRODUCT and not value.attributes["transpose_a"]:
        return value.inputs[1:]
    return value.inputs


def _refuse(name: str) -> NoReturn:
    raise InputError(
        f"A model cannot generate if it uses {name} on the tokens that it decodes. A token's output may depend only "
        "on its position and the tokens up to it, through causal attention and ops.shift from earlier tokens."
    )
