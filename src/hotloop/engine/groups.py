"""Which parameters are trained, and by which rule."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from hotloop.compiler.differentiate import differentiate
from hotloop.errors import InputError
from hotloop.ir import consumers, ordered
from hotloop.nn.scope import Parameter
from hotloop.ops import Tensor, row_sum
from hotloop.ops.reductions import column_sum
from hotloop.ops.tensor import real
from hotloop.optim import Optimizer


@dataclass(frozen=True)
class Group:
    """Parameters that one rule updates together. A sparse table is a group by itself.

    place: among the optimizer's `groups`, or None for the parameters that no pattern matches.
    of_weights: False for the vectors and tables that an optimizer such as Muon leaves to another rule.
    """

    names: tuple[str, ...]
    place: int | None
    of_weights: bool

    def rule(self, optimizer: Optimizer) -> Optimizer:
        own = optimizer if self.place is None else optimizer.of_group(self.place)
        return own if self.of_weights else own.for_others_than_weights()


def as_patterns(frozen: object) -> tuple[str, ...]:
    patterns = (frozen,) if isinstance(frozen, str) or not isinstance(frozen, Iterable) else tuple(frozen)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(f'frozen must be patterns of names, such as ["encoder", "*.bias"], got {frozen!r}.')
    return tuple(map(str, patterns))


def trained_groups(
    parameters: Mapping[str, Parameter], outputs: Tensor, optimizer: Optimizer, frozen: Sequence[str]
) -> list[Group]:
    """The parameters that are in none are frozen: by their layer, by a pattern, or because they get no gradient."""
    patterns = [pattern for pattern, _ in optimizer.groups]
    for pattern in (*frozen, *patterns):
        if not any(_matches(name, pattern) for name in parameters):
            raise InputError(f"No parameter's name matches {pattern!r}. The model has {', '.join(parameters)}.")
    leaves = [x.tensor for x in parameters.values()]
    reached = {leaf for leaf, _ in differentiate(column_sum(row_sum(real(outputs))), leaves)}
    users = consumers(ordered([outputs]))
    members: dict[tuple[int | None, bool, str | None], list[str]] = {}
    for name, parameter in parameters.items():
        if parameter.frozen or parameter.tensor not in reached or any(_matches(name, x) for x in frozen):
            continue
        place = next((place for place, pattern in enumerate(patterns) if _matches(name, pattern)), None)
        own = optimizer if place is None else optimizer.groups[place][1]
        of_weights = own.for_others_than_weights() is own or _is_weight(parameter.tensor, users[parameter.tensor])
        if parameter.sparse:
            _require_element_wise(own.for_others_than_weights(), name)
        members.setdefault((place, of_weights, name if parameter.sparse else None), []).append(name)
    groups = [Group(tuple(names), place, of_weights) for (place, of_weights, _), names in members.items()]
    return [_by_shape(x, parameters) if x.rule(optimizer).whole_matrices else x for x in groups]


def _by_shape(group: Group, parameters: Mapping[str, Parameter]) -> Group:
    """Matrices of one shape become neighbours, so that they can be updated as a stack."""
    return replace(group, names=tuple(sorted(group.names, key=lambda name: parameters[name].shape)))


def _require_element_wise(rule: Optimizer, name: str) -> None:
    if rule.whole_matrices:
        raise InputError(
            f"Parameter {name} is sparse, so it is updated row by row, and {type(rule).__name__} works on whole "
            f'matrices. Give it another rule, as in groups={{"{name}": hl.optim.Adam()}}, or leave sparse out.'
        )


def _matches(name: str, pattern: str) -> bool:
    """As a shell matches files. A layer's name stands for all of its parameters."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _is_weight(parameter: Tensor, users: Iterable[Tensor]) -> bool:
    return min(parameter.shape) > 1 and all(x.op != "take" for x in users)
