"""Attention within packed sequences, forward and backward, with no matrix of scores in memory.

    queries[QUERY_ROWS, HEADS * HEAD]  and `result`, its `gradient` and `of_queries`. Each matrix has its own pitch
    keys[KEY_ROWS, KEY_HEADS * HEAD]   and `values`, `of_keys` and `of_values`. A head of these serves GROUP of those
    log_sums[sequence, head, query]    the log of each query's softmax denominator, just as cuDNN keeps it
    row_terms[2, SUMS_PITCH]           in that order: each query's `sum(gradient * result)`, and its log sum in base 2

A program takes one tile of one head of one sequence and walks the other side, so no sum needs atomics. With small heads
the work on each score costs more than the products do, so in long sequences the tiles that need no mask skip it.
"""

import triton
import triton.language as tl

from hotloop.backends.cuda.kernels.device_math import await_previous_kernel, mix, rotate

# Each is replaced when the kernel is specialized.
HEADS = tl.constexpr(0)
KEY_HEADS = tl.constexpr(0)
GROUP = tl.constexpr(1)
HEAD = tl.constexpr(0)
HEAD_TILE = tl.constexpr(0)
SCALE = tl.constexpr(0.0)
COUNT = tl.constexpr(0)
CAUSAL = tl.constexpr(False)
WINDOW = tl.constexpr(0)
ROTATES = tl.constexpr(False)  # the gradients of queries and keys, as they are written
IEEE = tl.constexpr(False)
KEEP_FROM = tl.constexpr(0)
KEEP_SCALE = tl.constexpr(1.0)
QUERY_ROWS = tl.constexpr(0)
QUERY_LENGTH = tl.constexpr(0)
QUERY_TILE = tl.constexpr(0)
EVEN_QUERIES = tl.constexpr(False)  # every sequence has QUERY_LENGTH
WHOLE_QUERIES = tl.constexpr(False)  # and that is a multiple of the tile
KEY_ROWS = tl.constexpr(0)
KEY_LENGTH = tl.constexpr(0)
KEY_TILE = tl.constexpr(0)
EVEN_KEYS = tl.constexpr(False)
WHOLE_KEYS = tl.constexpr(False)
MASKS = tl.constexpr(False)  # some tiles of keys need a mask
PLAIN_LOOP = tl.constexpr(False)  # tiles of keys that need no mask have a loop of their own
QUERIES_PITCH = tl.constexpr(0)
KEYS_PITCH = tl.constexpr(0)
VALUES_PITCH = tl.constexpr(0)
RESULT_PITCH = tl.constexpr(0)
GRADIENT_PITCH = tl.constexpr(0)
OF_QUERIES_PITCH = tl.constexpr(0)
OF_KEYS_PITCH = tl.constexpr(0)
OF_VALUES_PITCH = tl.constexpr(0)
RESULT_COLUMNS = tl.constexpr(0)  # with the padding that is this matrix's to clear
OF_QUERIES_COLUMNS = tl.constexpr(0)
OF_KEYS_COLUMNS = tl.constexpr(0)
OF_VALUES_COLUMNS = tl.constexpr(0)
SUMS_PITCH = tl.constexpr(0)

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _program(heads: tl.constexpr, length: tl.constexpr, tile: tl.constexpr, last_first: tl.constexpr) -> tl.tuple:
    """This program's sequence, its head, and the first place of its tile. The tiles with the most work start first."""
    tiles: tl.constexpr = (length + tile - 1) // tile
    if CAUSAL or not EVEN_QUERIES:
        pair = tl.program_id(0) % (COUNT * heads)
        number = tl.program_id(0) // (COUNT * heads)
    else:
        pair = tl.program_id(0) // tiles
        number = tl.program_id(0) % tiles
    return pair // heads, pair % heads, (tiles - 1 - number if last_first else number) * tile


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
def _hidden(scores: tl.tensor, query: tl.tensor, key: tl.tensor, key_count: tl.tensor) -> tl.tensor:
    visible = key <= query if CAUSAL else key < key_count
    if WINDOW:
        visible = visible & (tl.abs(query - key) < WINDOW)
    return tl.where(visible, scores, float("-inf"))


@triton.jit
def _turned(tile: tl.tensor, positions: tl.tensor, turns: tl.tensor, place: tl.tensor, count: tl.tensor) -> tl.tensor:
    if ROTATES:
        column = tl.arange(0, HEAD_TILE)
        each_row = tl.load(positions + place, place < count, 0)[:, None]
        tile = rotate(tile, each_row, tl.load(turns + column, column < HEAD, 0)[None, :])
    return tile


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
    heads: tl.constexpr,
    columns: tl.constexpr,
    pitch: tl.constexpr,
    offsets: tl.tensor,
    even: tl.constexpr,
) -> None:
    """Zeroes the dead rows and the padded columns. Every program takes a share."""
    if not even:
        for row in range(tl.load(offsets + COUNT) + tl.program_id(0), rows, tl.num_programs(0)):
            for start in range(0, columns, 256):
                column = start + tl.arange(0, 256)
                tl.store(matrix + tl.cast(row, tl.int64) * pitch + column, 0, column < columns)
    if columns > heads * HEAD:
        for row in range(tl.program_id(0), rows, tl.num_programs(0)):
            padding = heads * HEAD + tl.arange(0, 64)
            tl.store(matrix + tl.cast(row, tl.int64) * pitch + padding, 0, padding < columns)


@triton.jit
def _key_stops(first: tl.tensor, key_count: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """For a tile of queries: where the tiles of keys that need a mask start, and where the visible keys end."""
    if WINDOW:
        plain = tl.maximum(first + 1 - WINDOW, 0) // KEY_TILE * KEY_TILE
    elif PLAIN_LOOP:
        plain = (first if CAUSAL else key_count) // KEY_TILE * KEY_TILE
    else:
        plain = 0
    if CAUSAL:
        key_count = tl.minimum(first + QUERY_TILE, key_count)
    elif WINDOW:
        key_count = tl.minimum(first + QUERY_TILE + WINDOW - 1, key_count)
    return plain, key_count


@triton.jit
def _query_stops(first: tl.tensor, count: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """For a tile of keys: where the tiles of the queries that see them start, and where those queries end."""
    if CAUSAL:
        start = first // QUERY_TILE * QUERY_TILE
    elif WINDOW:
        start = tl.maximum(first + 1 - WINDOW, 0) // QUERY_TILE * QUERY_TILE
    else:
        start = 0
    if WINDOW:
        count = tl.minimum(first + KEY_TILE + WINDOW - 1, count)
    return start, count


@triton.jit
def attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    seed: tl.tensor,
    result: tl.tensor,
    log_sums: tl.tensor,
    keeps_sums: tl.constexpr,
) -> None:
    await_previous_kernel()
    sequence, head, first = _program(HEADS, QUERY_LENGTH, QUERY_TILE, CAUSAL and EVEN_QUERIES)
    query_start, count = _span(query_offsets, sequence, EVEN_QUERIES, QUERY_LENGTH)
    key_start, key_count = _span(key_offsets, sequence, EVEN_KEYS, KEY_LENGTH)
    if first < count:
        query = first + tl.arange(0, QUERY_TILE)
        q = _read(queries + query_start * QUERIES_PITCH + head * HEAD, QUERIES_PITCH, query, count, WHOLE_QUERIES)
        keys += key_start * KEYS_PITCH + head // GROUP * HEAD
        values += key_start * VALUES_PITCH + head // GROUP * HEAD
        # A window may hide the whole first tile of keys from a query, whose top must then stay finite.
        top = tl.full((QUERY_TILE,), -1e30 if WINDOW else float("-inf"), tl.float32)
        total = tl.zeros((QUERY_TILE,), tl.float32)
        mixed = tl.zeros((QUERY_TILE, HEAD_TILE), tl.float32)
        plain, visible = _key_stops(first, key_count)
        for masked in tl.static_range(0 if PLAIN_LOOP else 1, 2 if MASKS else 1):
            for start in range(plain if masked else 0, visible if masked else plain, KEY_TILE):
                key = start + tl.arange(0, KEY_TILE)
                k = _read(keys, KEYS_PITCH, key, key_count, WHOLE_KEYS or not masked)
                v = _read(values, VALUES_PITCH, key, key_count, WHOLE_KEYS or not masked)
                scores = _dot(q, tl.trans(k))
                if masked:
                    scores = _hidden(scores, query[:, None], key[None, :], key_count)
                higher = tl.maximum(top, tl.max(scores, 1) * (SCALE * LOG2_E))
                weights = tl.exp2(scores * (SCALE * LOG2_E) - higher[:, None])
                fading = tl.exp2(top - higher)
                total = total * fading + tl.sum(weights, 1)
                weights = _dropped(weights, seed, (query_start + query)[:, None], head, key[None, :])
                mixed = _dot(_operand(weights), v, mixed * fading[:, None])
                top = higher
        mixed *= tl.where(key_count > 0, 1 / total, 0)[:, None]
        _write(result + query_start * RESULT_PITCH + head * HEAD, RESULT_PITCH, query, count, mixed)
        if keeps_sums:
            log_sum = (top + tl.log2(total)) * (1 / LOG2_E)
            tl.store(log_sums + _sums_corner(query_start, head, count) + query, log_sum, query < count)
    _clear_rest(result, QUERY_ROWS, HEADS, RESULT_COLUMNS, RESULT_PITCH, query_offsets, EVEN_QUERIES)


@triton.jit
def query_gradients(
    gradient: tl.tensor,
    result: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    seed: tl.tensor,
    log_sums: tl.tensor,
    row_terms: tl.tensor,
    query_positions: tl.tensor,
    query_turns: tl.tensor,
    key_positions: tl.tensor,
    key_turns: tl.tensor,
    of_queries: tl.tensor,
) -> None:
    """Also writes the row terms, for `key_gradients`."""
    await_previous_kernel()
    sequence, head, first = _program(HEADS, QUERY_LENGTH, QUERY_TILE, CAUSAL and EVEN_QUERIES)
    query_start, count = _span(query_offsets, sequence, EVEN_QUERIES, QUERY_LENGTH)
    key_start, key_count = _span(key_offsets, sequence, EVEN_KEYS, KEY_LENGTH)
    if first < count:
        query = first + tl.arange(0, QUERY_TILE)
        q = _read(queries + query_start * QUERIES_PITCH + head * HEAD, QUERIES_PITCH, query, count, WHOLE_QUERIES)
        g = _read(gradient + query_start * GRADIENT_PITCH + head * HEAD, GRADIENT_PITCH, query, count, WHOLE_QUERIES)
        y = _read(result + query_start * RESULT_PITCH + head * HEAD, RESULT_PITCH, query, count, WHOLE_QUERIES)
        sums_corner = _sums_corner(query_start, head, count)
        log_sum = _each_query(log_sums + sums_corner, query, count) * LOG2_E
        delta = tl.sum(g.to(tl.float32) * y.to(tl.float32), 1)
        tl.store(row_terms + sums_corner + query, delta, query < count)
        tl.store(row_terms + SUMS_PITCH + sums_corner + query, log_sum, query < count)
        keys += key_start * KEYS_PITCH + head // GROUP * HEAD
        values += key_start * VALUES_PITCH + head // GROUP * HEAD
        of_q = tl.zeros((QUERY_TILE, HEAD_TILE), tl.float32)
        plain, visible = _key_stops(first, key_count)
        for masked in tl.static_range(0 if PLAIN_LOOP else 1, 2 if MASKS else 1):
            for start in range(plain if masked else 0, visible if masked else plain, KEY_TILE):
                key = start + tl.arange(0, KEY_TILE)
                k = _read(keys, KEYS_PITCH, key, key_count, WHOLE_KEYS or not masked)
                v = _read(values, VALUES_PITCH, key, key_count, WHOLE_KEYS or not masked)
                scores = _dot(q, tl.trans(k))
                of_weights = _dot(g, tl.trans(v))
                if masked:
                    scores = _hidden(scores, query[:, None], key[None, :], key_count)
                weights = tl.exp2(scores * (SCALE * LOG2_E) - log_sum[:, None])
                of_weights = _dropped(of_weights, seed, (query_start + query)[:, None], head, key[None, :])
                of_q = _dot(_operand(weights * (of_weights - delta[:, None])), k, of_q)
        of_q = _turned(of_q * SCALE, query_positions + query_start, query_turns + head * HEAD, query, count)
        _write(of_queries + query_start * OF_QUERIES_PITCH + head * HEAD, OF_QUERIES_PITCH, query, count, of_q)


@triton.jit
def key_gradients(
    gradient: tl.tensor,
    result: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    seed: tl.tensor,
    log_sums: tl.tensor,
    row_terms: tl.tensor,
    query_positions: tl.tensor,
    query_turns: tl.tensor,
    key_positions: tl.tensor,
    key_turns: tl.tensor,
    of_queries: tl.tensor,
    of_keys: tl.tensor,
    of_values: tl.tensor,
    alone: tl.constexpr,
) -> None:
    """The gradients of keys and values. Scores are transposed here, so that they feed each sum from registers.

    alone: one tile holds all of a sequence's keys, so this kernel finishes the queries' gradient too.
    """
    await_previous_kernel()
    sequence, key_head, first = _program(KEY_HEADS, KEY_LENGTH, KEY_TILE, False)
    query_start, count = _span(query_offsets, sequence, EVEN_QUERIES, QUERY_LENGTH)
    key_start, key_count = _span(key_offsets, sequence, EVEN_KEYS, KEY_LENGTH)
    if (first < key_count) | alone:
        key = first + tl.arange(0, KEY_TILE)
        k = _read(keys + key_start * KEYS_PITCH + key_head * HEAD, KEYS_PITCH, key, key_count, WHOLE_KEYS)
        v = _read(values + key_start * VALUES_PITCH + key_head * HEAD, VALUES_PITCH, key, key_count, WHOLE_KEYS)
        of_k = tl.zeros((KEY_TILE, HEAD_TILE), tl.float32)
        of_v = tl.zeros((KEY_TILE, HEAD_TILE), tl.float32)
        earliest, latest = _query_stops(first, count)
        for member in range(GROUP):
            head = key_head * GROUP + member
            query_corner = queries + query_start * QUERIES_PITCH + head * HEAD
            gradient_corner = gradient + query_start * GRADIENT_PITCH + head * HEAD
            result_corner = result + query_start * RESULT_PITCH + head * HEAD
            of_query_corner = of_queries + query_start * OF_QUERIES_PITCH + head * HEAD
            sums_corner = _sums_corner(query_start, head, count)
            # Queries past the end are zeros with no gradient, and so need no mask.
            for start in range(earliest, latest, QUERY_TILE):
                query = start + tl.arange(0, QUERY_TILE)
                q = _read(query_corner, QUERIES_PITCH, query, count, WHOLE_QUERIES)
                g = _read(gradient_corner, GRADIENT_PITCH, query, count, WHOLE_QUERIES)
                if alone:
                    log_sum = _each_query(log_sums + sums_corner, query, count) * LOG2_E
                    y = _read(result_corner, RESULT_PITCH, query, count, WHOLE_QUERIES)
                    delta = tl.sum(g.to(tl.float32) * y.to(tl.float32), 1)
                else:
                    log_sum = _each_query(row_terms + SUMS_PITCH + sums_corner, query, count)
                    delta = _each_query(row_terms + sums_corner, query, count)
                scores = _dot(k, tl.trans(q)) * (SCALE * LOG2_E) - log_sum[None, :]
                of_weights = _dot(v, tl.trans(g))
                if MASKS:
                    scores = _hidden(scores, query[None, :], key[:, None], key_count)
                weights = tl.exp2(scores)
                row = (query_start + query)[None, :]
                of_v = _dot(_operand(_dropped(weights, seed, row, head, key[:, None])), g, of_v)
                of_scores = _operand(weights * (_dropped(of_weights, seed, row, head, key[:, None]) - delta[None, :]))
                of_k = _dot(of_scores, q, of_k)
                if alone:
                    of_q = _dot(tl.trans(of_scores), k) * SCALE
                    of_q = _turned(of_q, query_positions + query_start, query_turns + head * HEAD, query, count)
                    _write(of_query_corner, OF_QUERIES_PITCH, query, count, of_q)
        of_k = _turned(of_k * SCALE, key_positions + key_start, key_turns + key_head * HEAD, key, key_count)
        _write(of_keys + key_start * OF_KEYS_PITCH + key_head * HEAD, OF_KEYS_PITCH, key, key_count, of_k)
        _write(of_values + key_start * OF_VALUES_PITCH + key_head * HEAD, OF_VALUES_PITCH, key, key_count, of_v)
    _clear_rest(of_queries, QUERY_ROWS, HEADS, OF_QUERIES_COLUMNS, OF_QUERIES_PITCH, query_offsets, EVEN_QUERIES)
    _clear_rest(of_keys, KEY_ROWS, KEY_HEADS, OF_KEYS_COLUMNS, OF_KEYS_PITCH, key_offsets, EVEN_KEYS)
    _clear_rest(of_values, KEY_ROWS, KEY_HEADS, OF_VALUES_COLUMNS, OF_VALUES_PITCH, key_offsets, EVEN_KEYS)
