"""Attention within packed sequences, forward and backward, with no matrix of scores in memory.

    queries[QUERY_ROWS, QUERY_PITCH]   a head's queries start at column `head * HEAD`
    memory[KEY_ROWS, KEY_PITCH]        its keys start at `KEY_COLUMN + head * HEAD`, and its values WIDTH further on
    result[QUERY_ROWS, RESULT_PITCH]   and `gradient`, which is laid out alike
    log_sums[sequence, head, query]    the log of each query's softmax denominator, just as cuDNN keeps it
    row_terms[2, SUMS_PITCH]           in that order: each query's `sum(gradient * result)`, and its log sum in base 2

A program takes one tile of one head of one sequence and walks the other side, so no sum needs atomics. With small heads
the work on each score costs more than the products do, so in long sequences the tiles that need no mask skip it.
"""

import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel, mix

# Each is replaced when the kernel is specialized.
WIDTH = tl.constexpr(0)
HEADS = tl.constexpr(0)
HEAD = tl.constexpr(0)
HEAD_TILE = tl.constexpr(0)
SCALE = tl.constexpr(0.0)
COUNT = tl.constexpr(0)
CAUSAL = tl.constexpr(False)
IEEE = tl.constexpr(False)
KEEP_FROM = tl.constexpr(0)
KEEP_SCALE = tl.constexpr(1.0)
QUERY_ROWS = tl.constexpr(0)
QUERY_PITCH = tl.constexpr(0)
QUERY_LENGTH = tl.constexpr(0)
QUERY_TILE = tl.constexpr(0)
EVEN_QUERIES = tl.constexpr(False)  # every sequence has QUERY_LENGTH
WHOLE_QUERIES = tl.constexpr(False)  # and that is a multiple of the tile
KEY_ROWS = tl.constexpr(0)
KEY_PITCH = tl.constexpr(0)
KEY_LENGTH = tl.constexpr(0)
KEY_TILE = tl.constexpr(0)
EVEN_KEYS = tl.constexpr(False)
WHOLE_KEYS = tl.constexpr(False)
PLAIN_LOOP = tl.constexpr(False)  # tiles of keys that need no mask have a loop of their own
KEY_COLUMN = tl.constexpr(0)
RESULT_PITCH = tl.constexpr(0)
SUMS_PITCH = tl.constexpr(0)

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _program(length: tl.constexpr, tile: tl.constexpr, last_first: tl.constexpr) -> tl.tuple:
    """This program's sequence, its head, and the first place of its tile. The tiles with the most work start first."""
    tiles: tl.constexpr = (length + tile - 1) // tile
    if CAUSAL or not EVEN_QUERIES:
        pair = tl.program_id(0) % (COUNT * HEADS)
        number = tl.program_id(0) // (COUNT * HEADS)
    else:
        pair = tl.program_id(0) // tiles
        number = tl.program_id(0) % tiles
    return pair // HEADS, pair % HEADS, (tiles - 1 - number if last_first else number) * tile


@triton.jit
def _span(offsets: tl.tensor, sequence: tl.tensor, even: tl.constexpr, length: tl.constexpr) -> tl.tuple:
    """A sequence's first row and its length."""
    if even:
        start = sequence * length
        count = tl.full((), length, tl.int32)
    else:
        start = tl.load(offsets + sequence)
        count = tl.load(offsets + sequence + 1) - start
    return start.to(tl.int64), count


@triton.jit
def _read(corner: tl.tensor, pitch: tl.constexpr, place: tl.tensor, count: tl.tensor, whole: tl.constexpr) -> tl.tensor:
    column = tl.arange(0, HEAD_TILE)[None, :]
    pointers = corner + place[:, None] * pitch + column
    if HEAD < HEAD_TILE:
        tile = tl.load(pointers, (place < count)[:, None] & (column < HEAD), 0)
    elif whole:
        tile = tl.load(pointers)
    else:
        tile = tl.load(pointers, (place < count)[:, None], 0)
    return _operand(tile)


@triton.jit
def _write(corner: tl.tensor, pitch: tl.constexpr, place: tl.tensor, count: tl.tensor, tile: tl.tensor) -> None:
    column = tl.arange(0, HEAD_TILE)[None, :]
    tl.store(corner + place[:, None] * pitch + column, tile, (place < count)[:, None] & (column < HEAD))


@triton.jit
def _sums_corner(query_start: tl.tensor, head: tl.tensor, count: tl.tensor) -> tl.tensor:
    return query_start * HEADS + head * count


@triton.jit
def _each_query(corner: tl.tensor, place: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.load(corner + place) if WHOLE_QUERIES else tl.load(corner + place, place < count, 0)


@triton.jit
def _operand(tile: tl.tensor) -> tl.tensor:
    return tile if IEEE else tile.to(tl.bfloat16)


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, running: tl.tensor | None = None) -> tl.tensor:
    return tl.dot(a, b, running, input_precision="ieee")


@triton.jit
def _hidden(scores: tl.tensor, query: tl.tensor, key: tl.tensor, keys: tl.tensor) -> tl.tensor:
    return tl.where(key <= query if CAUSAL else key < keys, scores, float("-inf"))


@triton.jit
def _dropped(tile: tl.tensor, seed: tl.tensor, row: tl.tensor, head: tl.tensor, key: tl.tensor) -> tl.tensor:
    if KEEP_SCALE != 1.0:
        tile = tl.where(
            mix(mix(tl.load(seed), row.to(tl.int32) * HEADS + head), key) >= KEEP_FROM, tile * KEEP_SCALE, 0
        )
    return tile


@triton.jit
def _clear_rest(
    matrix: tl.tensor,
    rows: tl.constexpr,
    width: tl.constexpr,
    pitch: tl.constexpr,
    offsets: tl.tensor,
    even: tl.constexpr,
) -> None:
    """Zeroes the dead rows and the padded columns. Every program takes a share."""
    if not even:
        for row in range(tl.load(offsets + COUNT) + tl.program_id(0), rows, tl.num_programs(0)):
            for start in range(0, pitch, 256):
                column = start + tl.arange(0, 256)
                tl.store(matrix + tl.cast(row, tl.int64) * pitch + column, 0, column < pitch)
    if pitch > width:
        for row in range(tl.program_id(0), rows, tl.num_programs(0)):
            padding = width + tl.arange(0, 64)
            tl.store(matrix + tl.cast(row, tl.int64) * pitch + padding, 0, padding < pitch)


@triton.jit
def _key_stops(first: tl.tensor, keys: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """For a tile of queries: where the tiles of keys that need no mask end, and where the visible keys end."""
    plain = (first if CAUSAL else keys) // KEY_TILE * KEY_TILE
    return plain if PLAIN_LOOP else 0, tl.minimum(first + QUERY_TILE, keys) if CAUSAL else keys


@triton.jit
def attend(
    queries: tl.tensor,
    memory: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    seed: tl.tensor,
    result: tl.tensor,
    log_sums: tl.tensor,
    keeps_sums: tl.constexpr,
) -> None:
    await_previous_kernel()
    sequence, head, first = _program(QUERY_LENGTH, QUERY_TILE, CAUSAL and EVEN_QUERIES)
    query_start, count = _span(query_offsets, sequence, EVEN_QUERIES, QUERY_LENGTH)
    key_start, keys = _span(key_offsets, sequence, EVEN_KEYS, KEY_LENGTH)
    if first < count:
        query = first + tl.arange(0, QUERY_TILE)
        q = _read(queries + query_start * QUERY_PITCH + head * HEAD, QUERY_PITCH, query, count, WHOLE_QUERIES)
        memory += key_start * KEY_PITCH + KEY_COLUMN + head * HEAD
        top = tl.full((QUERY_TILE,), float("-inf"), tl.float32)
        total = tl.zeros((QUERY_TILE,), tl.float32)
        mixed = tl.zeros((QUERY_TILE, HEAD_TILE), tl.float32)
        plain, visible = _key_stops(first, keys)
        for masked in tl.static_range(0 if PLAIN_LOOP else 1, 1 if WHOLE_KEYS and not CAUSAL else 2):
            for start in range(plain if masked else 0, visible if masked else plain, KEY_TILE):
                key = start + tl.arange(0, KEY_TILE)
                k = _read(memory, KEY_PITCH, key, keys, WHOLE_KEYS or not masked)
                v = _read(memory + WIDTH, KEY_PITCH, key, keys, WHOLE_KEYS or not masked)
                scores = _dot(q, tl.trans(k))
                if masked:
                    scores = _hidden(scores, query[:, None], key[None, :], keys)
                higher = tl.maximum(top, tl.max(scores, 1) * (SCALE * LOG2_E))
                weights = tl.exp2(scores * (SCALE * LOG2_E) - higher[:, None])
                fading = tl.exp2(top - higher)
                total = total * fading + tl.sum(weights, 1)
                weights = _dropped(weights, seed, (query_start + query)[:, None], head, key[None, :])
                mixed = _dot(_operand(weights), v, mixed * fading[:, None])
                top = higher
        mixed *= tl.where(keys > 0, 1 / total, 0)[:, None]
        _write(result + query_start * RESULT_PITCH + head * HEAD, RESULT_PITCH, query, count, mixed)
        if keeps_sums:
            log_sum = (top + tl.log2(total)) * (1 / LOG2_E)
            tl.store(log_sums + _sums_corner(query_start, head, count) + query, log_sum, query < count)
    _clear_rest(result, QUERY_ROWS, WIDTH, RESULT_PITCH, query_offsets, EVEN_QUERIES)


@triton.jit
def query_gradients(
    gradient: tl.tensor,
    result: tl.tensor,
    queries: tl.tensor,
    memory: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    seed: tl.tensor,
    log_sums: tl.tensor,
    row_terms: tl.tensor,
    of_queries: tl.tensor,
) -> None:
    """Also writes the row terms, for `key_gradients`."""
    await_previous_kernel()
    sequence, head, first = _program(QUERY_LENGTH, QUERY_TILE, CAUSAL and EVEN_QUERIES)
    query_start, count = _span(query_offsets, sequence, EVEN_QUERIES, QUERY_LENGTH)
    key_start, keys = _span(key_offsets, sequence, EVEN_KEYS, KEY_LENGTH)
    if first < count:
        query = first + tl.arange(0, QUERY_TILE)
        q = _read(queries + query_start * QUERY_PITCH + head * HEAD, QUERY_PITCH, query, count, WHOLE_QUERIES)
        g = _read(gradient + query_start * RESULT_PITCH + head * HEAD, RESULT_PITCH, query, count, WHOLE_QUERIES)
        y = _read(result + query_start * RESULT_PITCH + head * HEAD, RESULT_PITCH, query, count, WHOLE_QUERIES)
        sums_corner = _sums_corner(query_start, head, count)
        log_sum = _each_query(log_sums + sums_corner, query, count) * LOG2_E
        delta = tl.sum(g.to(tl.float32) * y.to(tl.float32), 1)
        tl.store(row_terms + sums_corner + query, delta, query < count)
        tl.store(row_terms + SUMS_PITCH + sums_corner + query, log_sum, query < count)
        memory += key_start * KEY_PITCH + KEY_COLUMN + head * HEAD
        of_q = tl.zeros((QUERY_TILE, HEAD_TILE), tl.float32)
        plain, visible = _key_stops(first, keys)
        for masked in tl.static_range(0 if PLAIN_LOOP else 1, 1 if WHOLE_KEYS and not CAUSAL else 2):
            for start in range(plain if masked else 0, visible if masked else plain, KEY_TILE):
                key = start + tl.arange(0, KEY_TILE)
                k = _read(memory, KEY_PITCH, key, keys, WHOLE_KEYS or not masked)
                v = _read(memory + WIDTH, KEY_PITCH, key, keys, WHOLE_KEYS or not masked)
                scores = _dot(q, tl.trans(k))
                of_weights = _dot(g, tl.trans(v))
                if masked:
                    scores = _hidden(scores, query[:, None], key[None, :], keys)
                weights = tl.exp2(scores * (SCALE * LOG2_E) - log_sum[:, None])
                of_weights = _dropped(of_weights, seed, (query_start + query)[:, None], head, key[None, :])
                of_q = _dot(_operand(weights * (of_weights - delta[:, None])), k, of_q)
        _write(of_queries + query_start * QUERY_PITCH + head * HEAD, QUERY_PITCH, query, count, of_q * SCALE)


@triton.jit
def key_gradients(
    gradient: tl.tensor,
    result: tl.tensor,
    queries: tl.tensor,
    memory: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    seed: tl.tensor,
    log_sums: tl.tensor,
    row_terms: tl.tensor,
    of_queries: tl.tensor,
    of_memory: tl.tensor,
    alone: tl.constexpr,
) -> None:
    """The gradients of keys and values. Scores are transposed here, so that they feed each sum from registers.

    alone: one tile holds all of a sequence's keys, so this kernel finishes the queries' gradient too.
    """
    await_previous_kernel()
    sequence, head, first = _program(KEY_LENGTH, KEY_TILE, False)
    query_start, count = _span(query_offsets, sequence, EVEN_QUERIES, QUERY_LENGTH)
    key_start, keys = _span(key_offsets, sequence, EVEN_KEYS, KEY_LENGTH)
    if (first < keys) | alone:
        key = first + tl.arange(0, KEY_TILE)
        key_corner = key_start * KEY_PITCH + KEY_COLUMN + head * HEAD
        query_corner = query_start * QUERY_PITCH + head * HEAD
        result_corner = query_start * RESULT_PITCH + head * HEAD
        sums_corner = _sums_corner(query_start, head, count)
        k = _read(memory + key_corner, KEY_PITCH, key, keys, WHOLE_KEYS)
        v = _read(memory + key_corner + WIDTH, KEY_PITCH, key, keys, WHOLE_KEYS)
        of_k = tl.zeros((KEY_TILE, HEAD_TILE), tl.float32)
        of_v = tl.zeros((KEY_TILE, HEAD_TILE), tl.float32)
        # Queries past the end are zeros with no gradient, and so need no mask.
        for start in range(first // QUERY_TILE * QUERY_TILE if CAUSAL else 0, count, QUERY_TILE):
            query = start + tl.arange(0, QUERY_TILE)
            q = _read(queries + query_corner, QUERY_PITCH, query, count, WHOLE_QUERIES)
            g = _read(gradient + result_corner, RESULT_PITCH, query, count, WHOLE_QUERIES)
            if alone:
                log_sum = _each_query(log_sums + sums_corner, query, count) * LOG2_E
                y = _read(result + result_corner, RESULT_PITCH, query, count, WHOLE_QUERIES)
                delta = tl.sum(g.to(tl.float32) * y.to(tl.float32), 1)
            else:
                log_sum = _each_query(row_terms + SUMS_PITCH + sums_corner, query, count)
                delta = _each_query(row_terms + sums_corner, query, count)
            scores = _dot(k, tl.trans(q)) * (SCALE * LOG2_E) - log_sum[None, :]
            of_weights = _dot(v, tl.trans(g))
            if CAUSAL or not WHOLE_KEYS:
                scores = _hidden(scores, query[None, :], key[:, None], keys)
            weights = tl.exp2(scores)
            row = (query_start + query)[None, :]
            of_v = _dot(_operand(_dropped(weights, seed, row, head, key[:, None])), g, of_v)
            of_scores = _operand(weights * (_dropped(of_weights, seed, row, head, key[:, None]) - delta[None, :]))
            of_k = _dot(of_scores, q, of_k)
            if alone:
                _write(of_queries + query_corner, QUERY_PITCH, query, count, _dot(tl.trans(of_scores), k) * SCALE)
        _write(of_memory + key_corner, KEY_PITCH, key, keys, of_k * SCALE)
        _write(of_memory + key_corner + WIDTH, KEY_PITCH, key, keys, of_v)
    _clear_rest(of_memory, KEY_ROWS, KEY_COLUMN + 2 * WIDTH, KEY_PITCH, key_offsets, EVEN_KEYS)
    if KEY_COLUMN == 0:
        _clear_rest(of_queries, QUERY_ROWS, WIDTH, QUERY_PITCH, query_offsets, EVEN_QUERIES)
