"""Decoding's attention: one new token in each row, which attends to its ancestors in the cache.

A task is one head of keys in one row. The keys lie anywhere in the cache, so the products are written out here.
"""

import operator

from hotloop.backends.cpu.native.generator.code import Code, Pointer, Register, Type, Variable
from hotloop.backends.cpu.native.generator.functions import at_least, at_most, multiply_add, select
from hotloop.backends.cpu.native.generator.matrices import Matrix, Strides
from hotloop.backends.cpu.native.generator.strips import across_lanes, lanes_for, strips
from hotloop.backends.cpu.native.kernels.softmax import ScoresOfOneQuery
from hotloop.backends.cpu.native.launches import ELEMENTS_PER_MICROSECOND, Launch, over_spans
from hotloop.compiler.regions import Region
from hotloop.ir import ONE


def cached_attention(region: Region, strides: Strides, most_lanes: int, threads: int) -> Launch:
    code, (value,) = Code(), region.members
    pattern = value.attributes["pattern"]
    result, q, k, v, cache, ancestry, start, step = (Matrix(code, x, strides(x)) for x in (value, *value.inputs))
    size, positions = pattern.head_size, ancestry.value.width
    lanes = lanes_for(size, most_lanes)
    with code.loop(code.argument("first"), code.argument("stop")) as task:
        row, key_head = task // pattern.key_heads, task % pattern.key_heads
        steps = step.first_row.load().to(Type.WORD)
        now = at_most((start.first_row if start.value.rows == ONE else start.row(row)).load() + steps, positions)
        new_slot = steps * q.row_count + row

        def key_at(position: Register) -> Pointer:
            """Its value lies a width of keys further on."""
            earlier = (ancestry.row(row) + at_most(position, positions - 1)).load()
            return cache.nearest_row(select(position < now, earlier, new_slot)) + key_head * size

        for strip in strips(code, size, lanes):
            strip.store(key_at(now), strip.load(k.row(row) + key_head * size))
            strip.store(key_at(now) + pattern.key_width, strip.load(v.row(row) + key_head * size))
        first = at_least(now - (pattern.window - 1), 0) if pattern.window else code.register(0, Type.WORD)
        scores = ScoresOfOneQuery(code.pointer("scratch"), first, now + 1, most_lanes)
        with code.loop(key_head * pattern.group, (key_head + 1) * pattern.group) as head:
            with code.loop(first, now + 1) as position:
                key, total = key_at(position), Variable(code.register(0, Type.REAL, lanes))
                for strip in strips(code, size, lanes):
                    total.set(multiply_add(strip.load(q.row(row) + head * size), strip.load(key), total.get()))
                scores.store(position - first, across_lanes(operator.add, total.get()) * pattern.scale)
            share = scores.exponentiate((first, now + 1))
            for strip in strips(code, size, lanes):
                total = Variable(code.register(0, Type.REAL, lanes))
                with code.loop(first, now + 1) as position:
                    weight = (scores.memory + (position - first)).load()
                    total.set(multiply_add(strip.load(key_at(position) + pattern.key_width), weight, total.get()))
                strip.store(result.row(row) + head * size, total.get() * share)
    microseconds = (
        value.rows.size * value.width * min(positions, pattern.window or positions) / ELEMENTS_PER_MICROSECOND
    )
    tasks = value.rows.size * pattern.key_heads
    return over_spans(code.finish(), tasks, microseconds, threads, scratch=4 * (positions + 1 + most_lanes))
