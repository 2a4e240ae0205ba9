"""Attention and its gradient, with no stored scores.

A *task* is one head of keys in one sequence, with all the heads of queries that it serves, so no two tasks write the
same memory. It takes a *block* of queries at a time. Their scores, for only the keys that some of them see, lie in the
part's scratch memory, where they stay in cache between two calls of BLAS. The gradient computes them again.
"""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hotloop.backends.cpu.native.generator.code import Code, Operand, Register, Type
from hotloop.backends.cpu.native.generator.functions import at_least, at_most, mix, select
from hotloop.backends.cpu.native.generator.matrices import Matrix, Strides
from hotloop.backends.cpu.native.generator.strips import across_lanes, lanes_for, strips
from hotloop.backends.cpu.native.kernels.products import OPERATIONS_PER_MICROSECOND, Factor, multiply
from hotloop.backends.cpu.native.kernels.sequences import Bounds
from hotloop.backends.cpu.native.kernels.softmax import Scores
from hotloop.backends.cpu.native.launches import Launch, Part, count_parts, scratch_of_parts
from hotloop.backends.cpu.native.runtime import blas
from hotloop.compiler.regions import Region
from hotloop.ops.random import keep_from
from hotloop.ops.tokens.pattern import Pattern
from hotloop.sizes import round_up

_QUERIES_PER_BLOCK = 64  # enough to repay BLAS's copy of the keys, and few enough to skip most of a causal mask


def attention(region: Region, strides: Strides, lanes: int, threads: int) -> Launch:
    writer = _Writer(region, strides, lanes)
    (result,) = writer.results.values()
    writer.clear_dead_rows(result, writer.asking)
    with writer.tasks() as task:
        with writer.code.when(task.keys.equals(0)):
            writer.clear(result, task.first_query, task.queries, task.key_head, writer.pattern.group)
        with writer.blocks(task) as block:
            with writer.rows(block) as (query, scores, share), scores.vectors() as (place, keys):
                scores.store(place, scores.load(place) * share * writer.kept(block, query, keys))
            multiply(writer.scores, writer.of_keys(writer.v, block), writer.of_queries(result, block), block.to_queries)
    return writer.launch(threads, products=2)


def attention_gradient(region: Region, strides: Strides, lanes: int, threads: int) -> Launch:
    """Only the gradients that something reads are members of the region."""
    writer = _Writer(region, strides, lanes)
    code, pattern, gradient = writer.code, writer.pattern, writer.matrices[0]
    to_q, to_k, to_v = map(writer.results.get, range(3))
    of_scores = Factor(writer.scores.first + _QUERIES_PER_BLOCK * writer.stride, writer.stride)
    for result, side in ((to_q, writer.asking), (to_k, writer.asked), (to_v, writer.asked)):
        if result:
            writer.clear_dead_rows(result, side)
    with writer.tasks() as task:
        for result in filter(None, (to_k, to_v)):
            writer.clear(result, task.first_key, task.keys, task.key_head, 1)
        if to_q:
            with code.when(task.keys.equals(0)):
                writer.clear(to_q, task.first_query, task.queries, task.key_head, pattern.group)
        with writer.blocks(task) as block:
            g = writer.of_queries(gradient, block)
            q, k, v = writer.of_queries(writer.q, block), *(writer.of_keys(x, block) for x in (writer.k, writer.v))
            multiply(g, v.transposed, of_scores, block.to_scores)
            with writer.rows(block) as (query, weights, share):
                _through_softmax(writer, block, query, weights, share)
            if to_q:
                multiply(of_scores, k, writer.of_queries(to_q, block), block.to_queries, pattern.scale)
            if to_k:
                multiply(of_scores.transposed, q, writer.of_keys(to_k, block), block.to_keys, pattern.scale, adds=True)
            if to_v:
                multiply(writer.scores.transposed, g, writer.of_keys(to_v, block), block.to_keys, adds=True)
    return writer.launch(threads, products=5)


def _through_softmax(writer: "_Writer", block: "_Block", query: Register, weights: Scores, share: Register) -> None:
    """Turns a row of the weights' gradient into that of the scores, and leaves the weights as dropout leaves them."""
    gradient = Scores(weights.row + _QUERIES_PER_BLOCK * writer.stride, weights.first, weights.stop, weights.lanes)
    total = weights.running(0)
    with weights.vectors() as (place, keys):
        terms = select(keys < weights.stop.to(Type.INT), gradient.load(place), 0) * writer.kept(block, query, keys)
        gradient.store(place, terms)
        total.set(total.get() + terms * weights.load(place))
    mean = across_lanes(operator.add, total.get()) * share
    with weights.vectors() as (place, keys):
        softmax = weights.load(place) * share
        gradient.store(place, (gradient.load(place) - mean) * softmax)
        weights.store(place, softmax * writer.kept(block, query, keys))


@dataclass(frozen=True)
class _Task:
    """A sequence's first row and its number of rows, on each side."""

    key_head: Register
    first_query: Register
    queries: Register
    first_key: Register
    keys: Register


@dataclass(frozen=True)
class _Block:
    """Its queries and keys count from the start of the sequence. The properties are the shapes of its products."""

    task: _Task
    head: Register
    head_size: int
    first_query: Register
    queries: Register
    first_key: Register
    keys: Register

    @property
    def to_scores(self) -> tuple[Operand, Operand, Operand]:
        return self.queries, self.head_size, self.keys

    @property
    def to_queries(self) -> tuple[Operand, Operand, Operand]:
        return self.queries, self.keys, self.head_size

    @property
    def to_keys(self) -> tuple[Operand, Operand, Operand]:
        return self.keys, self.queries, self.head_size


class _Writer:
    """What the two kernels share. The last six inputs of both ops are the same."""

    def __init__(self, region: Region, strides: Strides, lanes: int) -> None:
        code = self.code = Code()
        first = region.members[0]
        self.pattern: Pattern = first.attributes["pattern"]
        self.matrices = [Matrix(code, x, strides(x)) for x in first.inputs]
        self.q, self.k, self.v, query_offsets, key_offsets, self._seed = self.matrices[-6:]
        self.results = {x.attributes["result"]: Matrix(code, x, strides(x)) for x in region.members}
        self.asking = Bounds(query_offsets, code.argument("query length"), self.q.row_count)
        self.asked = Bounds(key_offsets, code.argument("key length"), self.k.row_count)
        self._lanes = lanes
        self.stride = code.argument("stride")
        self.scores = Factor(code.pointer("scratch"), self.stride)
        self._is_last_part = (code.argument("part") + 1).equals(code.argument("parts"))

    def launch(self, threads: int, products: int) -> Launch:
        pattern = self.pattern
        scores = self.q.value.rows.size * pattern.heads * min(pattern.key_length, self.k.value.rows.size)
        microseconds = 1 + 2 * products * scores * pattern.head_size / OPERATIONS_PER_MICROSECOND
        count = count_parts(microseconds, min(threads, pattern.count * pattern.key_heads))
        stride = round_up(max(pattern.key_length, 1), self._lanes)
        scratches, total = scratch_of_parts(2 * 4 * _QUERIES_PER_BLOCK * stride, count)
        common = {"query length": pattern.query_length, "key length": pattern.key_length, "stride": stride}
        common |= {"sequences": pattern.count, "parts": count, "sgemm": blas.address_of("sgemm")}
        parts: list[Part] = [{**common, "part": part, "scratch": x} for part, x in enumerate(scratches)]
        return Launch(self.code.finish(), parts, microseconds, total)

    @contextmanager
    def tasks(self) -> Iterator[_Task]:
        """A loop over this part's. Laid end to end by their queries, the tasks are cut into equal lengths."""
        code, heads = self.code, self.pattern.key_heads
        sequences, part, parts = map(code.argument, ("sequences", "part", "parts"))
        length = self.asking.start(sequences) * heads + 1
        first, stop = length * part // parts, length * (part + 1) // parts
        with code.loop(0, sequences) as sequence:
            first_query, queries = self.asking.span(sequence)
            first_key, keys = self.asked.span(sequence)
            with code.loop(0, heads) as head:
                place = first_query * heads + head * queries
                with code.when((place >= first) & (place < stop)):
                    yield _Task(head, first_query, queries, first_key, at_most(keys, self.stride))

    @contextmanager
    def blocks(self, task: _Task) -> Iterator[_Block]:
        """A loop over a task's, each with its scores made."""
        code, pattern = self.code, self.pattern
        heads = task.key_head * pattern.group, (task.key_head + 1) * pattern.group
        queries_with_keys = select(task.keys > 0, task.queries, 0)
        with code.loop(*heads) as head, code.loop(0, queries_with_keys, _QUERIES_PER_BLOCK) as first:
            queries = at_most(task.queries - first, _QUERIES_PER_BLOCK)
            first_key, stop = self._seen(task, first)[0], self._seen(task, first + queries - 1)[1]
            block = _Block(task, head, pattern.head_size, first, queries, first_key, at_least(stop - first_key, 0))
            q, k = self.of_queries(self.q, block), self.of_keys(self.k, block)
            multiply(q, k.transposed, self.scores, block.to_scores, pattern.scale)
            yield block

    @contextmanager
    def rows(self, block: _Block) -> Iterator[tuple[Register, Scores, Register]]:
        """A loop that gives each query of a block, and its softmax as scores and what to multiply them by."""
        with self.code.loop(0, block.queries) as row:
            query, stop = block.first_query + row, block.first_key + block.keys
            scores = Scores(self.scores.first + row * self.stride, block.first_key, stop, self._lanes)
            yield query, scores, scores.exponentiate(*self._seen(block.task, query))

    def kept(self, block: _Block, query: Register, keys: Register) -> Operand:
        """What dropout multiplies these weights by."""
        if not (rate := self.pattern.dropout):
            return 1
        stream = mix(self._seed.first_row.load(), (block.task.first_query + query) * self.pattern.heads + block.head)
        return select(mix(stream, keys) >= keep_from(rate), 1 / (1 - rate), 0)

    def of_queries(self, matrix: Matrix, block: _Block) -> Factor:
        return Factor(
            matrix.row(block.task.first_query + block.first_query) + block.head * block.head_size, matrix.stride
        )

    def of_keys(self, matrix: Matrix, block: _Block) -> Factor:
        task = block.task
        return Factor(matrix.row(task.first_key + block.first_key) + task.key_head * block.head_size, matrix.stride)

    def clear(self, matrix: Matrix, first: Register, rows: Register, key_head: Operand, heads: int) -> None:
        """Zeros in these rows, for so many heads for each head of keys."""
        width = heads * self.pattern.head_size
        with self.code.loop(first, first + rows) as row:
            for strip in strips(self.code, width, lanes_for(width, self._lanes)):
                strip.store(matrix.row(row) + self.code.register(key_head, Type.WORD) * width, 0)

    def clear_dead_rows(self, matrix: Matrix, side: Bounds) -> None:
        with self.code.when(self._is_last_part):
            live = side.start(self.code.argument("sequences"))
            self.clear(matrix, live, matrix.row_count - live, 0, matrix.value.width // self.pattern.head_size)

    def _seen(self, task: _Task, query: Register) -> tuple[Register, Register]:
        """The first key that a query sees, and the one after the last."""
        window = self.pattern.window
        first = at_least(query - (window - 1), 0) if window else self.code.register(0, Type.WORD)
        if self.pattern.causal or window:
            return first, at_most(query + (1 if self.pattern.causal else window), task.keys)
        return first, task.keys
