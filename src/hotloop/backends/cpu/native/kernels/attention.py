"""Attention and its gradient, with no stored scores.

A *task* is one head of keys in one sequence, with all the heads of queries that it serves, so no two tasks write the
same memory. It takes a *block* of queries at a time. Their scores, for only the keys that some of them see, lie in the
part's scratch memory with a row for each key, and stay in cache between two calls of BLAS. The gradient computes them
again.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

from hotloop.backends.cpu.native.generator.code import Code, Operand, Register, Type
from hotloop.backends.cpu.native.generator.functions import at_least, at_most, mix, select
from hotloop.backends.cpu.native.generator.matrices import Matrix, Strides
from hotloop.backends.cpu.native.generator.strips import lanes_for, strips
from hotloop.backends.cpu.native.kernels.products import OPERATIONS_PER_MICROSECOND, Factor, multiply
from hotloop.backends.cpu.native.kernels.sequences import Bounds
from hotloop.backends.cpu.native.kernels.softmax import Scores, ScoresOfManyQueries
from hotloop.backends.cpu.native.launches import Launch, Part, count_parts, scratch_of_parts
from hotloop.backends.cpu.native.runtime import blas
from hotloop.compiler.regions import Region
from hotloop.ops.random import keep_from
from hotloop.ops.tokens.pattern import Pattern

_QUERIES_PER_BLOCK = 64  # enough to repay BLAS's copy of the keys, and few enough to skip most of a causal mask

Kept: TypeAlias = Callable[[Register], Operand]  # from a key to what dropout multiplies its weights by


def attention(region: Region, strides: Strides, lanes: int, threads: int) -> Launch:
    writer = _Writer(region, strides, lanes)
    (result,) = writer.results.values()
    writer.clear_dead_rows(result, writer.asking)
    with writer.tasks() as task:
        with writer.code.when(task.keys.equals(0)):
            writer.clear(result, task.first_query, task.queries, task.key_head, writer.pattern.group)
        with writer.blocks(task) as block:
            with writer.softmaxes(block) as (scores, share, kept), scores.vectors() as (place, key):
                scores.store(place, scores.load(place) * share * kept(key))
            v = writer.of_keys(writer.v, block)
            multiply(writer.scores.transposed, v, writer.of_queries(result, block), block.to_queries)
    return writer.launch(threads, products=2)


def attention_gradient(region: Region, strides: Strides, lanes: int, threads: int) -> Launch:
    """Only the gradients that something reads are members of the region."""
    writer = _Writer(region, strides, lanes)
    code, pattern, gradient = writer.code, writer.pattern, writer.matrices[0]
    to_q, to_k, to_v = map(writer.results.get, range(3))
    apart = writer.most_keys * _QUERIES_PER_BLOCK
    of_scores = replace(writer.scores, first=writer.scores.first + apart)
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
            multiply(v, g.transposed, of_scores, block.to_scores)
            with writer.softmaxes(block) as (weights, share, kept):
                _through_softmax(replace(weights, memory=weights.memory + apart), weights, share, kept)
            if to_q:
                multiply(of_scores.transposed, k, writer.of_queries(to_q, block), block.to_queries, pattern.scale)
            if to_k:
                multiply(of_scores, q, writer.of_keys(to_k, block), block.to_keys, pattern.scale, adds=True)
            if to_v:
                multiply(writer.scores, g, writer.of_keys(to_v, block), block.to_keys, adds=True)
    return writer.launch(threads, products=5)


def _through_softmax(gradient: Scores, weights: Scores, share: Register, kept: Kept) -> None:
    """Turns the weights' gradient into that of the scores, and leaves the weights as dropout leaves them."""
    total = weights.running(0)
    with weights.vectors() as (place, key):
        terms = gradient.load(place) * kept(key)
        gradient.store(place, terms)
        total.set(total.get() + terms * weights.load(place))
    mean = total.get() * share
    with weights.vectors() as (place, key):
        softmax = weights.load(place) * share
        gradient.store(place, (gradient.load(place) - mean) * softmax)
        weights.store(place, softmax * kept(key))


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
        return self.keys, self.head_size, self.queries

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
        self.most_keys = code.argument("key length")
        self.scores = Factor(code.pointer("scratch"), _QUERIES_PER_BLOCK)
        self._is_last_part = (code.argument("part") + 1).equals(code.argument("parts"))

    def launch(self, threads: int, products: int) -> Launch:
        pattern = self.pattern
        scores = self.q.value.rows.size * pattern.heads * min(pattern.key_length, self.k.value.rows.size)
        microseconds = 1 + 2 * products * scores * pattern.head_size / OPERATIONS_PER_MICROSECOND
        count = count_parts(microseconds, min(threads, pattern.count * pattern.key_heads))
        scratches, total = scratch_of_parts(2 * 4 * _QUERIES_PER_BLOCK * pattern.key_length, count)
        common = {"query length": pattern.query_length, "key length": pattern.key_length}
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
                    yield _Task(head, first_query, queries, first_key, at_most(keys, self.most_keys))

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
            multiply(k, q.transposed, self.scores, block.to_scores, pattern.scale)
            yield block

    @contextmanager
    def softmaxes(self, block: _Block) -> Iterator[tuple[Scores, Register, Kept]]:
        """A loop over a block's queries, a vector at a time. Their softmax is the scores times the second result.

        Lanes past the last query hold anything, and BLAS does not read them.
        """
        code, lanes = self.code, self._lanes
        with code.loop(0, block.queries, lanes) as first:
            queries = (block.first_query + first).to(Type.INT) + code.vector(range(lanes), Type.INT)
            keys = block.first_key, block.first_key + block.keys
            scores = ScoresOfManyQueries(self.scores.first + first, *keys, lanes, _QUERIES_PER_BLOCK)
            seen = self._seen(block.task, queries) if self.pattern.causal or self.pattern.window else None
            yield scores, scores.exponentiate(seen), self._dropout(block, queries)

    def _dropout(self, block: _Block, queries: Register) -> Kept:
        if not (rate := self.pattern.dropout):
            return lambda key: 1
        stream = mix(self._seed.first_row.load(), (block.task.first_query + queries) * self.pattern.heads + block.head)
        return lambda key: select(mix(stream, key) >= keep_from(rate), 1 / (1 - rate), 0)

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
