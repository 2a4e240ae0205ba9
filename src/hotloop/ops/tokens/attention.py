"""Multi-head attention within sequences, its gradient, and its form for decoding one token at a time."""

from hotloop.errors import InputError, require_integer, require_number
from hotloop.ir import DType
from hotloop.ops.registry import OPS, Kind, Op
from hotloop.ops.sequences import Sequences, require_tokens
from hotloop.ops.tensor import Tensor, constant, real
from hotloop.ops.tokens import attention_arrays
from hotloop.ops.tokens.pattern import Pattern, require_heads


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sequences: Sequences,
    heads: int,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    memory_sequences: Sequences | None = None,
) -> Tensor:
    """`softmax(q kᵀ * scale) v`, for each head of each sequence. The heads lie side by side, of up to 128 columns each.

    `k` and `v` have one width. If it is less than that of `q`, each of their heads serves several neighbouring ones.

    causal: a token sees only itself and those before it.
    scale: by default, one over the root of a head's columns.
    window: a token sees only those fewer than so many places from it.
    memory_sequences: those of `k` and `v`, if they are not those of `q`. A query with no keys gets zeros.
    """
    return attention_with_dropout(q, k, v, sequences, heads, causal, scale, window, memory_sequences, 0.0, None)


def attention_with_dropout(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sequences: Sequences,
    heads: int,
    causal: bool,
    scale: float | None,
    window: int | None,
    memory_sequences: Sequences | None,
    dropout: float,
    key: Tensor | None,
) -> Tensor:
    """`attention`, with dropout after the softmax. Dead rows get zeros."""
    asked = sequences if memory_sequences is None else memory_sequences
    for x, side in ((q, sequences), (k, asked), (v, asked)):
        require_tokens("Attention", x, side)
    require_settings(heads, scale, window)
    require_heads(q.width, heads)
    size = q.width // int(heads)
    if k.width != v.width or k.width % size or q.width % k.width:
        rule = f"one width, of a number of heads of {size} columns that divides the {heads} heads of the queries"
        raise InputError(f"Keys and values must have {rule}, got widths of {k.width} and {v.width}.")
    if (causal or window) and k.rows != q.rows:
        raise InputError("Attention to other sequences can be neither causal nor within a window.")
    # NumPy's scalars do not print as kernel source.
    pattern = Pattern(
        heads=int(heads),
        key_heads=k.width // size,
        head_size=size,
        count=sequences.count,
        query_length=sequences.longest,
        key_length=asked.longest,
        causal=bool(causal),
        window=min(int(window or 0), 2**30),
        scale=size**-0.5 if scale is None else float(scale),
        dropout=float(dropout),
    )
    seed = constant(0, DType.INT) if key is None else key
    inputs = real(q), real(k), real(v), sequences.offsets_input(), asked.offsets_input(), seed
    return Tensor("attention", inputs, q.rows, q.width, DType.REAL, {"pattern": pattern, "result": 0})


def require_settings(heads: int, scale: float | None, window: int | None) -> None:
    require_integer("heads", heads)
    if scale is not None:
        require_number("scale", scale, positive=True)
    if window is not None:
        require_integer("window", window)


def cached_attention(traced: Tensor, cache: Tensor, ancestry: Tensor, start: Tensor, step: Tensor) -> Tensor:
    """A causal `attention`, for one new token in each row. It also writes that token's key and value to the cache.

    A row of the buffer `cache` is a token's key and then its value. The new token of row r has the position
    `start[r] + step`, and goes to row `step * rows + r` there. For each earlier position p, `ancestry[r, p]` is the
    row that holds it. So beams share a prompt, and change places, without moving the cache.
    """
    inputs = *traced.inputs[:3], cache, ancestry, start, step
    return Tensor("cached_attention", inputs, traced.rows, traced.width, DType.REAL, traced.attributes)


def _gradient(g: Tensor, y: Tensor, *inputs: Tensor) -> list[Tensor | None]:
    """One call gives the gradients of the queries, the keys and the values."""
    gradients = [
        Tensor("attention_gradient", (g, y, *inputs), x.rows, x.width, DType.REAL, {**y.attributes, "result": result})
        for result, x in enumerate(inputs[:3])
    ]
    return [*gradients, None, None, None]


OPS["attention"] = Op(Kind.OPAQUE, attention_arrays.forward, _gradient, multiplied=(0, 1, 2))
OPS["attention_gradient"] = Op(Kind.OPAQUE, attention_arrays.backward, multiplied=(0, 2, 3, 4))
OPS["cached_attention"] = Op(Kind.OPAQUE, attention_arrays.cached)
