"""The peers of `decode`: Transformers' own model, under `generate` or in a loop that never waits for the host."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, CompileConfig, GenerationConfig

from hotloop.bench.contests.contest import Setting, Way
from hotloop.bench.engines.torch_tuned import Graphed
from hotloop.sizes import round_up

if TYPE_CHECKING:
    from hotloop.bench.contests.decode import Decode


def generating(contest: "Decode", setting: Setting, compiled: bool) -> Way:
    """`generate` runs Python between tokens, so its time depends on the host's processor."""
    model = _model(setting, attention="sdpa")
    model.generation_config = GenerationConfig(max_new_tokens=contest.new_tokens, do_sample=False)  # no end token
    if compiled:
        model.generation_config.cache_implementation = "static"
        model.generation_config.disable_compile = setting.quick
    if compiled and setting.device == "cpu" and not setting.quick:  # on a GPU, a static cache is all that it takes
        model.generation_config.compile_config = CompileConfig()
        model.generation_config.compile_config._compile_all_devices = True

    def run() -> list[int]:
        prompt = torch.tensor([contest.prompt], device=model.device)
        return list(model.generate(prompt, attention_mask=torch.ones_like(prompt))[0, prompt.shape[1] :].tolist())

    if compiled:
        run()  # a second call may compile again, for a cache that is no longer new, so it takes two to warm up
    return Way("", run)


class DeviceLoop:
    """The tokens and their position stay on the device, so the host queues every step without waiting.

    autotuned: Inductor writes and tunes its own kernels for attention, and for the products that have no bias.
    """

    def __init__(self, contest: "Decode", setting: Setting, autotuned: bool) -> None:
        self._model = _model(setting, attention="eager" if autotuned else "sdpa")
        _merge(self._model, ("q_proj", "k_proj", "v_proj"))
        if not autotuned:  # where Inductor writes these two, it can fuse them with their activation
            _merge(self._model, ("gate_proj", "up_proj"))
        arguments = inspect.signature(self._model.forward).parameters
        self._cache_name = "cache" if "cache" in arguments else "past_key_values"  # by Transformers' version
        self._prompt, self._new_tokens = contest.prompt, contest.new_tokens
        room = round_up(len(self._prompt) + self._new_tokens, 8)  # fused attention wants aligned rows
        self._tokens = torch.zeros(room, dtype=torch.long, device=self._model.device)
        self._position = torch.zeros((), dtype=torch.long, device=self._model.device)
        self._kept: dict[int, tuple[Tensor, Tensor]] = {}
        self._read_prompt()  # makes the cache
        self._position.zero_()  # leaves room for the steps that a capture warms up with

        compiler: dict[str, Any] = {"options": {"coordinate_descent_tuning": autotuned}}
        if setting.quick and setting.device == "cpu":
            compiler = {"backend": "aot_eager"}
        self._step: Callable[[], Tensor] = torch.compile(self._advance, fullgraph=True, dynamic=False, **compiler)
        self._start: Callable[[], Tensor] = self._read_prompt
        if setting.device == "cuda":
            self._step = Graphed(self._step)
            self._start = Graphed(self._start)

    def run(self) -> list[int]:
        given = len(self._prompt)
        self._tokens[:given] = torch.tensor(self._prompt)
        self._start()
        for _ in range(self._new_tokens - 1):
            self._step()
        return self._tokens[given : given + self._new_tokens].tolist()

    def _read_prompt(self) -> Tensor:
        self._position.zero_()
        return self._advance(len(self._prompt))

    def _advance(self, count: int = 1) -> Tensor:
        """Reads so many tokens, and writes the likeliest next one after them."""
        positions = self._position + torch.arange(count, device=self._tokens.device)
        logits = self._model(
            input_ids=self._tokens[positions][None],
            position_ids=positions[None],
            attention_mask=self._mask(positions),
            logits_to_keep=1,
            **{self._cache_name: _Cache(self._kept, positions, len(self._tokens))},
        ).logits
        self._tokens[positions[-1:] + 1] = logits[0].argmax(-1)
        return self._position.add_(count)

    def _mask(self, positions: Tensor) -> Tensor:
        """Transformers adds a mask of four axes to the scores as it is."""
        hidden = positions[:, None] < torch.arange(len(self._tokens), device=positions.device)
        return torch.zeros_like(hidden, dtype=self._model.dtype).masked_fill(hidden, -torch.inf)[None, None]


@dataclass
class _Cache:
    """In the place of Transformers' static cache, whose layers each keep a count of their own.

    kept: the keys and values of each layer. positions: those of the tokens being read.
    """

    kept: dict[int, tuple[Tensor, Tensor]]
    positions: Tensor
    room: int

    def update(
        self, keys: Tensor, values: Tensor, layer: int, *unused: object, **named: object
    ) -> tuple[Tensor, Tensor]:
        if layer not in self.kept:
            shape = (*keys.shape[:2], self.room, keys.shape[3])
            self.kept[layer] = keys.new_zeros(shape), values.new_zeros(shape)
        for kept, new in zip(self.kept[layer], (keys, values), strict=True):
            kept[:, :, self.positions] = new
        return self.kept[layer]


def _merge(model: torch.nn.Module, names: tuple[str, ...]) -> None:
    """Makes one product of the layers with these names, which read the same rows, in each block that has them."""
    for block in list(model.modules()):
        if all(hasattr(block, name) for name in names):
            merged = _Merged({name: getattr(block, name) for name in names})
            for name in names:
                delattr(block, name)
                setattr(block, name, partial(merged.part, name))


class _Merged:
    """The first part that is asked for computes them all."""

    def __init__(self, layers: dict[str, torch.nn.Linear]) -> None:
        self._widths = {name: x.out_features for name, x in layers.items()}
        self._weight = torch.cat([x.weight for x in layers.values()])
        biases = [x.bias for x in layers.values() if x.bias is not None]
        self._bias = torch.cat(biases) if biases else None
        self._waiting: dict[str, Tensor] = {}

    def part(self, name: str, rows: Tensor) -> Tensor:
        if not self._waiting:
            parts = torch.nn.functional.linear(rows, self._weight, self._bias).split(list(self._widths.values()), -1)
            self._waiting.update(zip(self._widths, parts, strict=True))
        return self._waiting.pop(name)


def _model(setting: Setting, attention: str) -> Any:
    torch.backends.cuda.matmul.allow_tf32 = True
    dtype, device = torch.bfloat16 if setting.precision == "bf16" else torch.float32, setting.torch_device()
    model: Any = AutoModelForCausalLM.from_pretrained(setting.folder, dtype=dtype, attn_implementation=attention)
    return model.to(device).eval().requires_grad_(False)
