"""The ways to run attention and its gradient."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hotloop.backends.cuda.launches import AttentionLaunch, AttentionShape, Buffer, Launch, kernel_launch, specialized
from hotloop.backends.cuda.layout import Layout
from hotloop.backends.cuda.lowering.options import Plan, Stage
from hotloop.backends.cuda.target import padded
from hotloop.compiler.regions import Region
from hotloop.ir import Value
from hotloop.ops.random import keep_from
from hotloop.ops.tokens.pattern import Pattern
from hotloop.sizes import ceil_div, next_power_of_two

_MOST_RESIDENT = 64  # keys, up to which one launch that holds them all may beat a launch for each side
_PRODUCTS = {"attend": 2, "query_gradients": 1, "key_gradients": 4}  # the backward pass needs five in all
_MOST_KEYS_IN_ONE_LOOP = 256  # filling a second loop's pipeline would cost more than their masks
_READ, _WRITTEN = ("queries", "keys", "values", "gradient"), ("result", "of_queries", "of_keys", "of_values")
_ROTATIONS = ("query_positions", "query_turns", "key_positions", "key_turns")
_SHORT = 128  # packed sequences of at most this length are mostly far shorter
_SHORTEST_FOR_CUDNN = 512  # in shorter sequences it does not repay the plan that it builds in each process
_HEAD_FOR_CUDNN = 128  # with smaller heads, or a causal mask, it measures about level with our kernels or slower


@dataclass(frozen=True)
class Tiles:
    queries: int
    keys: int
    warps: int
    stages: int

    def __str__(self) -> str:
        return f"{self.queries} queries, {self.keys} keys, {self.warps} warps, {self.stages} stages"


# For each kernel, the default first. A program keeps a tile of one side and streams the other past it, so the kept
# side is the longer. The backward kernels hold more sums than the forward one, which leaves them smaller tiles.
_LARGE = {
    "attend": [Tiles(128, 64, 8, 3), Tiles(64, 64, 4, 3), Tiles(64, 64, 4, 2)],
    "query_gradients": [Tiles(64, 32, 4, 3), Tiles(64, 64, 4, 2)],
    "key_gradients": [Tiles(32, 64, 4, 3), Tiles(32, 128, 4, 3)],
}
_SMALL = [Tiles(16, 16, 1, 1), Tiles(32, 32, 2, 1)]  # a short sequence would leave most of a large tile empty
_IEEE = [Tiles(32, 32, 4, 1), Tiles(16, 16, 4, 1)]  # IEEE products are unrolled, so their code grows with the tile


def keeps_log_sums(layout: Layout, value: Value) -> bool:
    """Whether it is an attention that has a backward pass."""
    return value.op == "attention" and any(x.op == "attention_gradient" for x in layout.graph.consumers[value])


class Attention:
    """One attention of a graph, as its forward and its backward kernels both see it."""

    def __init__(self, layout: Layout, forward: Value) -> None:
        self._layout, self._forward = layout, forward
        self._pattern: Pattern = forward.attributes["pattern"]
        self._head_tile = max(16, next_power_of_two(self._pattern.head_size))
        self._is_ieee = layout.target.precision.attention == "ieee"
        self._is_even = [offsets.op == "constant" for offsets in forward.inputs[3:5]]
        # An input that is a constant is not read, so any pointer stands for it.
        names = ("queries", "keys", "values", "query_offsets", "key_offsets", "seed")
        given = (forward.inputs[0] if x.op == "constant" else x for x in forward.inputs)
        self._inputs = dict(zip(names, map(layout.buffer, given), strict=True))
        sums = padded(self._pattern.heads * forward.rows.size)
        self._log_sums = layout.auxiliary(forward, Buffer("log_sums", 1, sums, "fp32"))

    def forward_plans(self) -> dict[str, Plan]:
        keeps = keeps_log_sums(self._layout, self._forward)
        result = self._layout.buffer(self._forward)
        buffers = self._inputs | {"result": result, "log_sums": self._log_sums if keeps else result}
        writes = (result, self._log_sums) if keeps else (result,)
        own = self._stage("attend", self._tiles("attend"), buffers, writes, keeps_sums=keeps)
        written = {"result": result} | ({"log_sums": self._log_sums} if keeps else {})
        return {"fused": [own]} | self._library_plans("result and log sums" if keeps else "result", {}, written)

    def backward_plans(self, region: Region) -> dict[str, Plan]:
        layout, pattern = self._layout, self._pattern
        first = region.members[0]
        names = ("of_queries", "of_keys", "of_values")
        written = {name: layout.result(region, at, like=self._forward.inputs[at]) for at, name in enumerate(names)}
        row_terms = layout.auxiliary(first, Buffer("row_terms", 2, self._log_sums.pitch, "fp32"))
        given = {"gradient": layout.buffer(first.inputs[0]), "result": layout.buffer(self._forward)}
        rotations = list(map(layout.buffer, first.inputs[2 + len(self._forward.inputs) :]))
        reads = given | self._inputs | {"log_sums": self._log_sums, "row_terms": row_terms}
        reads |= dict(zip(_ROTATIONS, rotations or [self._log_sums] * len(_ROTATIONS), strict=True))

        def stage(name: str, tiles: list[Tiles], outputs: dict[str, Buffer], *more: Buffer, **constants: bool) -> Stage:
            return self._stage(name, tiles, reads | outputs, (*outputs.values(), *more), bool(rotations), **constants)

        of_queries = {"of_queries": written["of_queries"]}
        plans = {
            "each side": [
                stage("query_gradients", self._tiles("query_gradients"), of_queries, row_terms),
                stage("key_gradients", self._tiles("key_gradients"), written, alone=False),
            ]
        }
        keys = max(16, next_power_of_two(pattern.key_length))
        if keys <= _MOST_RESIDENT and not self._is_ieee:
            tiles = [Tiles(16, keys, keys // 16, 1)]
            return {"keys resident": [stage("key_gradients", tiles, written, alone=True)]} | plans
        if rotations:
            return plans
        return plans | self._library_plans("gradients", given | {"log_sums": self._log_sums}, written)

    def _library_plans(self, task: Any, reads: dict[str, Buffer], writes: dict[str, Buffer]) -> dict[str, Plan]:
        """cuDNN's, where it may win. It is never the default. Its dropout would not draw our masks."""
        pattern = self._pattern
        arguments = {name: self._inputs[name] for name in ("queries", "keys", "values")} | reads | writes
        matrices = {name: x for name, x in arguments.items() if x is not self._log_sums}
        lengths = pattern.query_length, pattern.key_length
        if not (
            all(self._is_even)
            and all(x.dtype == "bf16" and x.aligned and x.columns == pattern.width for x in matrices.values())
            and min(lengths) >= _SHORTEST_FOR_CUDNN
            and pattern.head_size == _HEAD_FOR_CUDNN
            and not pattern.causal
            and not pattern.dropout
            and not pattern.window
            and not self._layout.target.deterministic
        ):
            return {}
        sizes = pattern.count, pattern.heads, pattern.head_size, *lengths
        shape = AttentionShape(task, *sizes, pattern.scale, tuple((name, x.pitch) for name, x in matrices.items()))
        workspace = Buffer("workspace", 1, shape.workspace_bytes, "i1", scratch=True)
        arguments["workspace"] = workspace
        written = (*writes.values(), workspace)
        operations = self._operations_of_a_product() * (5 if task == "gradients" else 2)
        launch = AttentionLaunch(shape, arguments, written, f"attention's {task} (cuDNN)", operations)
        return {"library": [{"cudnn": lambda: [launch]}]}

    def _tiles(self, kernel: str) -> list[Tiles]:
        lengths = self._pattern.query_length, self._pattern.key_length
        is_short = max(lengths) <= (32 if all(self._is_even) else _SHORT)
        if self._is_ieee:
            options = _IEEE
        elif is_short:
            options = _SMALL
        else:
            options = [*_LARGE[kernel], _SMALL[-1]]  # the last fits any card's shared memory
        if self._pattern.causal and kernel == "attend":
            options = [x for x in options if x.queries <= 64]  # a tall tile has more of its scores hidden
        queries, keys = (max(16, next_power_of_two(length)) for length in lengths)
        fitted = (replace(x, queries=min(x.queries, queries), keys=min(x.keys, keys)) for x in options)
        return list(dict.fromkeys(fitted))

    def _stage(
        self,
        name: str,
        choices: list[Tiles],
        buffers: dict[str, Buffer],
        writes: tuple[Buffer, ...],
        rotates: bool = False,
        **constants: bool,
    ) -> Stage:
        pattern = self._pattern

        def launches(tiles: Tiles) -> list[Launch]:
            if name == "key_gradients":
                programs = pattern.key_heads * ceil_div(pattern.key_length, tiles.keys)
            else:
                programs = pattern.heads * ceil_div(pattern.query_length, tiles.queries)
            launch = kernel_launch(
                specialized("attention", self._settings(tiles, buffers) | {"ROTATES": rotates}),
                name,
                (pattern.count * programs,),
                buffers,
                writes=writes,
                overlaps=self._layout.target.card.overlaps_launches,
                summary=f"causal {name} ({tiles})" if pattern.causal else f"{name} ({tiles})",
                warps=tiles.warps,
                stages=tiles.stages,
                constants=constants,
                operations=self._operations_of_a_product() * (_PRODUCTS[name] + constants.get("alone", False)),
            )
            return [launch]

        return {str(tiles): partial(launches, tiles) for tiles in choices}

    def _operations_of_a_product(self) -> int:
        """As if all sequences had the mean length."""
        pattern = self._pattern
        queries, keys = self._forward.inputs[:2]
        unmasked = 2 * queries.rows.size * keys.rows.size // pattern.count * pattern.width
        if pattern.window:
            return min(unmasked, 2 * queries.rows.size * pattern.window * pattern.width * (1 if pattern.causal else 2))
        return unmasked // 2 if pattern.causal else unmasked

    def _settings(self, tiles: Tiles, buffers: dict[str, Buffer]) -> dict[str, object]:
        pattern = self._pattern
        whole_keys = self._is_even[1] and pattern.key_length % tiles.keys == 0
        masks = pattern.causal or bool(pattern.window) or not whole_keys
        layouts = {f"{name.upper()}_PITCH": buffers[name].pitch for name in _READ + _WRITTEN if name in buffers}
        layouts |= {f"{name.upper()}_COLUMNS": buffers[name].columns for name in _WRITTEN if name in buffers}
        return layouts | {
            "HEADS": pattern.heads,
            "KEY_HEADS": pattern.key_heads,
            "GROUP": pattern.group,
            "WINDOW": pattern.window,
            "MASKS": masks,
            "HEAD": pattern.head_size,
            "HEAD_TILE": self._head_tile,
            "SCALE": pattern.scale,
            "COUNT": pattern.count,
            "CAUSAL": pattern.causal,
            "IEEE": self._is_ieee,
            "KEEP_FROM": keep_from(pattern.dropout),
            "KEEP_SCALE": 1 / (1 - pattern.dropout),
            "QUERY_ROWS": buffers["queries"].rows,
            "QUERY_LENGTH": pattern.query_length,
            "QUERY_TILE": tiles.queries,
            "EVEN_QUERIES": self._is_even[0],
            "WHOLE_QUERIES": self._is_even[0] and pattern.query_length % tiles.queries == 0,
            "KEY_ROWS": buffers["keys"].rows,
            "KEY_LENGTH": pattern.key_length,
            "KEY_TILE": tiles.keys,
            "EVEN_KEYS": self._is_even[1],
            "WHOLE_KEYS": whole_keys,
            "PLAIN_LOOP": not masks or (pattern.key_length > _MOST_KEYS_IN_ONE_LOOP and not pattern.window),
            "SUMS_PITCH": self._log_sums.pitch,
        }
