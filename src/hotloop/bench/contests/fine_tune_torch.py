"""The peers of `fine-tune`: Transformers' own classifier, in an eager loop or compiled and graphed."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
import transformers
from torch import Tensor

from hotloop.bench.contests.contest import Setting, Way
from hotloop.bench.engines.torch_tuned import Graphed
from hotloop.data.sequences import Flat
from hotloop.sizes import round_up
from hotloop.text.classification.recipe import LOSS
from hotloop.text.pretrained.model import open_pretrained

if TYPE_CHECKING:
    from hotloop.bench.contests.fine_tune import FineTune

_IGNORED = -100  # the label of the rows that fill the last batch


class Tuner:
    """The padded texts stay on the device, and nothing waits for it within an epoch.

    compiled: "dynamic" for one program that takes any length, "static" for a program for each, or None.
    multiple: a batch is as long as its longest text, rounded up to this.
    """

    def __init__(self, contest: "FineTune", setting: Setting, compiled: str | None = None, multiple: int = 1) -> None:
        self._device, self._mixed = torch.device(setting.torch_device()), setting.precision == "bf16"
        self._batch_size, self._compiled, self._multiple = contest.batch_size, compiled, multiple
        torch.set_float32_matmul_precision("highest" if setting.precision == "fp32-strict" else "high")
        torch.manual_seed(0)
        pretrained, _ = open_pretrained(setting.folder)
        self._limit = pretrained.max_length
        self._upload(contest, setting)

        self._model = transformers.AutoModelForSequenceClassification.from_pretrained(
            setting.folder, num_labels=contest.classes, ignore_mismatched_sizes=True, dtype=torch.float32
        )
        links = contest.head(pretrained.architecture).items()
        head = {name: torch.tensor(x) for link, array in links for name, x in link.to_published(array).items()}
        self._model.load_state_dict(self._model.state_dict() | head)
        self._model.to(self._device).train()
        self._first = {name: x.detach().clone() for name, x in self._model.named_parameters()}

        rule = contest.recipe(pretrained.architecture, Flat(None, self._lengths, False)).optimizer
        rates = {False: rule.learning_rate, True: rule.groups[0][1].learning_rate}
        groups = [
            {"params": parameters, "lr": rate, "weight_decay": rule.weight_decay * (axes == 2)}
            for in_head, rate in rates.items()
            for axes in (1, 2)
            if (parameters := [x for n, x in self._model.named_parameters() if (n in head, x.ndim) == (in_head, axes)])
        ]
        self._is_graphed = compiled is not None and self._device.type == "cuda"
        self._optimizer = torch.optim.AdamW(groups, fused=True, capturable=self._is_graphed)
        self._clip_norm = rule.clip_norm
        self._loss: Callable[..., Tensor] = self._batch_loss
        if compiled:
            torch._dynamo.config.recompile_limit = 64
            backend = "aot_eager" if setting.quick and self._device.type == "cpu" else "inductor"
            self._loss = torch.compile(
                self._batch_loss, backend=backend, dynamic=None if compiled == "dynamic" else False
            )
        self._steps: dict[int, Callable[[Tensor], Tensor]] = {}

    def way(self) -> Way:
        label = "padded to the longest" if self._multiple == 1 else f"padded to a multiple of {self._multiple}"
        return Way(label, self._epoch, self._reset, self._evidence)

    def _upload(self, contest: "FineTune", setting: Setting) -> None:
        """After the texts comes a copy of the shortest, which is ignored."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(setting.folder)
        ids = tokenizer(contest.texts, truncation=True, max_length=self._limit)["input_ids"]
        self._lengths = np.array(list(map(len, ids)))
        ids.append(min(ids, key=len))
        padded = tokenizer.pad({"input_ids": ids}, pad_to_multiple_of=self._multiple, return_tensors="pt")
        self._ids, self._mask = padded["input_ids"].to(self._device), padded["attention_mask"].to(self._device).bool()
        self._labels = torch.tensor([*contest.codes.tolist(), _IGNORED], device=self._device)

    def _epoch(self) -> float:
        """The mean loss. The order is always the same, so that the warm-up meets every length."""
        count, size = len(self._lengths), self._batch_size
        order = np.append(np.random.default_rng(0).permutation(count), np.full(-count % size, count)).reshape(-1, size)
        longest = np.append(self._lengths, 0)[order].max(axis=1)
        total = torch.zeros((), device=self._device)
        for rows, length in zip(torch.from_numpy(order).to(self._device), longest.tolist(), strict=True):
            length = min(round_up(length, self._multiple), self._limit)
            if length not in self._steps:
                step = partial(self._step, length)
                self._steps[length] = Graphed(step, rows) if self._is_graphed else step
            total += self._steps[length](rows)
        return total.item() / count

    def _step(self, length: int, rows: Tensor) -> Tensor:
        """Returns the sum of the batch's losses."""
        ids, mask, labels = self._ids[:, :length][rows], self._mask[:, :length][rows], self._labels[rows]
        for each in (ids, mask) if self._compiled == "dynamic" else ():
            torch._dynamo.maybe_mark_dynamic(each, 1)
        self._optimizer.zero_grad()
        loss = self._loss(ids, mask, labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._clip_norm)
        self._optimizer.step()
        return loss.detach() * (labels != _IGNORED).sum()

    def _batch_loss(self, ids: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        """Transformers takes a mask of four axes as it is. Any other it first reads on the host."""
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed):
            logits = self._model(input_ids=ids, attention_mask=mask[:, None, None, :]).logits
        return torch.nn.functional.cross_entropy(logits.float(), labels, label_smoothing=LOSS.label_smoothing)

    def _reset(self) -> None:
        with torch.no_grad():
            for name, parameter in self._model.named_parameters():
                parameter.copy_(self._first[name])
            for state in self._optimizer.state.values():
                for tensor in state.values():
                    tensor.zero_()
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def _evidence(self, loss: float) -> dict[str, float]:
        blocks = ((x.detach(), self._first[name]) for name, x in self._model.named_parameters() if ".layer." in name)
        squares = sum((now - first).double().square().sum().item() for now, first in blocks if now.ndim == 2)
        return {"loss": loss, "movement": squares**0.5}
