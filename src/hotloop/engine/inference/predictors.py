"""Which outputs a prediction computes, and a predictor for each such choice."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from hotloop.backends.protocol import Program
from hotloop.engine.inference.prediction import Runner, TablePredictor, Wanted, run_once
from hotloop.engine.inference.sequence_prediction import SequencePredictor
from hotloop.engine.network import Network
from hotloop.engine.signature import Output, in_words
from hotloop.errors import InputError
from hotloop.ir import Rows
from hotloop.ops import Tensor
from hotloop.ops.memory import buffer


class Predictors:
    def __init__(self, network: Network, batch_size: int) -> None:
        self._network, self._batch_size = network, batch_size
        self._known: dict[tuple[str | None, bool], tuple[list[Wanted], TablePredictor | SequencePredictor]] = {}
        self._latest: TablePredictor | SequencePredictor | None = None

    @property
    def last_program(self) -> Program | None:
        return None if self._latest is None else self._latest.last_program

    @property
    def all_have_probabilities(self) -> bool:
        return all(map(self._has_probabilities, self._network.outputs.values()))

    def __call__(
        self, inputs: Sequence[Any], name: str | None, out: Any, probabilities: bool, run: Runner = run_once
    ) -> Any:
        """The output of this name or, with None, all that the model returns, in the form that it returns them."""
        network = self._network
        if name is not None and (not isinstance(name, str) or name not in network.outputs):
            raise InputError(f"There is no output {name!r}: the model returns {in_words(network.outputs)}.")
        is_one = name in network.outputs
        if out is not None and not is_one:
            raise InputError(f"out receives one output, so choose one of {in_words(network.outputs)} with output=.")
        if (name, probabilities) not in self._known:
            wanted = self._wanted([network.outputs[name]] if is_one else list(network.outputs.values()), probabilities)
            kind = SequencePredictor if network.signature.sides else TablePredictor
            self._known[name, probabilities] = wanted, kind(network, wanted, self._batch_size)
        wanted, self._latest = self._known[name, probabilities]
        results = self._latest(inputs, out, run)
        return results[0] if is_one else {x.output.name: result for x, result in zip(wanted, results, strict=True)}

    def _wanted(self, outputs: list[Output], probabilities: bool) -> list[Wanted]:
        usable = list(filter(self._has_probabilities, outputs)) if probabilities else outputs
        if not usable:
            found = f"and this trainer's is {self._network.objective.loss}"
            owner = "" if outputs[0].name is None else f" for {' or '.join(repr(x.name) for x in outputs)}"
            raise InputError(f"predict_proba needs a cross-entropy loss{owner}, {found}.")
        wanted = []
        for number, output in enumerate(usable):
            finish: Any = partial(self._probabilities, output) if probabilities else lambda outputs: outputs
            wanted.append(Wanted(output, finish, f"outputs {number}" if number else "outputs"))
        return wanted

    def _probabilities(self, output: Output, outputs: Tensor) -> Tensor | None:
        term = self._network.objective.terms.get(output.name)
        return None if term is None else term.loss.probabilities(outputs)

    def _has_probabilities(self, output: Output) -> bool:
        return self._probabilities(output, buffer("sample", Rows(2, "rows"), output.width)) is not None
