"""The mean target and the count of each value of a large category, and of each pair of values of two."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotloop.tables.columns.column import Graph
from hotloop.tables.columns.statistic import FOLDS, Answers, Learned, Readings, Statistic, deviations

_MOST_MEANS = 8  # for each group, however many outputs there are
_PRIOR_ROWS = 5.0  # a mean is drawn towards that of all rows, as if its group had so many more typical ones
_LEAST_ROWS_IN_TURN = 8
_PAIR_FACTOR = 1 << 24  # above any id
_MOST_PAIR_INPUTS = 72  # those of 36 pairs, for a target of one number
_MOST_PAIRED_COLUMNS = 12
_MOST_PAIR_GROUPS = 1 << 21  # of all pairs together
_CELLS_TO_CHOOSE_PAIRS = 1 << 21  # rows times candidates
_LEAST_EVIDENCE = 2.0  # in standard errors. It is low, since a pair that seldom repeats can matter and shows little


@dataclass(frozen=True, eq=False)
class GroupMeans(Statistic):
    """A *group* is the rows with one id in one column, or with one pair of ids in two. Group 0 is all others.

    keys: for a pair, the two ids of groups 1, 2 and so on as one number, in rising order. Else it is empty.
    values: for each group, its means and the logarithm of its count, less `centre` and over `scale`.
    """

    keys: NDArray[np.int64]
    values: NDArray[np.float32]
    centre: NDArray[np.float64]
    scale: NDArray[np.float64]

    kind = "group means"

    @classmethod
    def learn(
        cls, columns: tuple[int, ...], readings: Readings, answers: Answers, most_keys: int = 0
    ) -> tuple[Self, NDArray[Any]]:
        groups = _keys(columns, readings)
        keys = np.empty(0, np.int64)
        if len(columns) > 1:
            keys, groups = _frequent(groups, most_keys)
        of_groups, of_rows = _means_and_counts(groups, answers.centred(_MOST_MEANS), answers)
        if answers.are_tied:  # a network that saw no mean but 0, as when the column is what ties rows, gets no other
            of_groups[:, :-1] *= of_rows[:, :-1].any()
        of_groups[:, -1] = np.maximum(of_groups[:, -1], of_rows[:, -1].min())  # a new value is as the rarest known one
        centre = np.r_[np.zeros(of_rows.shape[1] - 1), of_rows[:, -1].mean()]
        of_rows -= centre
        scale = deviations(of_rows)
        scale[-1] = max(scale[-1], 1.0)  # counts that hardly differ say nothing
        values = ((of_groups - centre) / scale).astype(np.float32, order="C")
        return cls(columns, keys, values, centre, scale), (of_rows / scale).astype(np.float32)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def roles(self) -> list[str]:
        return ["pairs"] * self.width if len(self.columns) > 1 else ["means"] * (self.width - 1) + [""]

    def apply(self, readings: Readings) -> NDArray[Any]:
        return self.values[self._groups(readings)]

    def out_of_fold(self, readings: Readings, answers: Answers) -> NDArray[Any]:
        groups = np.unique(_keys(self.columns, readings), return_inverse=True)[1]
        return (_means_and_counts(groups, answers.centred(_MOST_MEANS), answers)[1] - self.centre) / self.scale

    def to_onnx(self, graph: Graph, ids: Mapping[int, str]) -> str:
        groups = ids[self.columns[0]]
        if len(self.columns) > 1:
            keys = graph.node("Add", graph.node("Mul", groups, _PAIR_FACTOR), ids[self.columns[1]])
            lookup = {"keys_int64s": self.keys.tolist(), "values_int64s": list(range(1, len(self.keys) + 1))}
            groups = graph.node("LabelEncoder", keys, domain="ai.onnx.ml", default_int64=0, **lookup)
        return graph.node("Gather", self.values, graph.node("Squeeze", groups, [1]))

    def _groups(self, readings: Readings) -> NDArray[np.int64]:
        keys = _keys(self.columns, readings)
        if len(self.columns) == 1:
            return keys
        places = np.searchsorted(self.keys[:-1], keys)
        return np.where(self.keys[places] == keys, places + 1, 0)


def learn_group_means(columns: Sequence[int], readings: Readings, answers: Answers) -> list[Learned]:
    """For each of these large categories, and for the pairs of them that tell more than their columns do apart."""
    singles: list[Learned] = [GroupMeans.learn((index,), readings, answers) for index in columns]
    pairs = _telling_pairs(columns, readings, answers) if len(columns) > 1 else []
    return singles + [GroupMeans.learn(pair, readings, answers, _MOST_PAIR_GROUPS // len(pairs)) for pair in pairs]


def _telling_pairs(columns: Sequence[int], readings: Readings, answers: Answers) -> list[tuple[int, ...]]:
    """Those whose means, out of fold, go most clearly with what a linear fit of the single means leaves over."""
    paired = min(len(columns), _MOST_PAIRED_COLUMNS)
    count = min(len(answers.turns), _CELLS_TO_CHOOSE_PAIRS // (paired * (paired - 1) // 2))
    rows = np.sort(np.random.default_rng(0).choice(len(answers.turns), count, replace=False))
    answers = answers.take(rows)
    targets, weights = answers.centred(_MOST_MEANS), np.sqrt(answers.weights)[:, None]

    def means_of(indices: Sequence[int]) -> NDArray[np.float64]:
        groups = np.unique(_keys(indices, readings)[rows], return_inverse=True)[1]
        return (_means_and_counts(groups, targets, answers, least=np.inf)[1][:, :-1] * weights).ravel()

    wanted, known = (targets * weights).ravel(), np.column_stack([means_of([index]) for index in columns])
    inverse = np.linalg.pinv(known.T @ known)

    def left_over(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return values - known @ (inverse @ (values @ known))

    strongest = np.sort(np.argsort(-(wanted @ known) / deviations(known), kind="stable")[:paired])
    unexplained, evidence = left_over(wanted), {}
    for pair in combinations([columns[at] for at in strongest], 2):
        agreement = (left_over(means_of(pair)) * unexplained).reshape(count, -1).sum(axis=1)
        evidence[pair] = agreement.sum() / (np.linalg.norm(agreement) + 1e-9)
    best = sorted(evidence, key=lambda pair: -evidence[pair])[: _MOST_PAIR_INPUTS // (targets.shape[1] + 1)]
    return sorted(pair for pair in best if evidence[pair] >= _LEAST_EVIDENCE)


def _keys(columns: Sequence[int], readings: Readings) -> NDArray[np.int64]:
    first, *second = (readings[index].ids[0].astype(np.int64) for index in columns)
    return first * _PAIR_FACTOR + second[0] if second else first


def _frequent(keys: NDArray[np.int64], most: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The keys that get a group of their own, and each row's group."""
    distinct, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if len(distinct) <= most:
        return distinct, places + 1
    kept = np.zeros(len(distinct), bool)
    kept[np.argsort(-counts, kind="stable")[:most]] = True
    return distinct[kept], (np.cumsum(kept) * kept)[places]


def _means_and_counts(
    groups: NDArray[np.int64], targets: NDArray[np.float64], answers: Answers, least: float = _LEAST_ROWS_IN_TURN
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Those of each group, and those of each row: its means from the other folds, and its count less itself.

    A network can learn a large group's total, and from that and a row's mean it could tell the targets of the row's own
    fold. So in a group of `least` rows or more, a row has the means of those whose turns come before its own.
    If the turns are times, that holds in every group.
    """
    size = int(groups.max()) + 1
    cells = groups * FOLDS + answers.folds
    counted = answers.weights > 0
    counts = np.bincount(groups, counted, size)
    own_counts = counts[groups]
    in_turn = np.flatnonzero(own_counts >= (0 if answers.in_time else least))
    in_turn = in_turn[np.argsort(groups[in_turn] << 32 | answers.turns[in_turn])]
    firsts = _starts_of_runs(groups[in_turn])
    first_in_turn = _starts_of_runs(groups[in_turn] << 32 | answers.turns[in_turn])

    def sums(values: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
        total = np.bincount(groups, values, size)
        of_others = total[groups] - np.bincount(cells, values)[cells]
        before = np.cumsum(np.r_[0, values[in_turn]])[:-1]
        of_others[in_turn] = before[first_in_turn] - before[firsts]
        return total, of_others

    # Column by column in memory, since NumPy is slow along a short last axis.
    of_groups, of_rows = (np.empty((count, targets.shape[1] + 1), order="F") for count in (size, len(groups)))
    weight, weight_of_others = sums(answers.weights)
    for at, column in enumerate(targets.T):
        total, total_of_others = sums(column * answers.weights)
        of_groups[:, at] = total / (weight + _PRIOR_ROWS)
        of_rows[:, at] = total_of_others / (weight_of_others + _PRIOR_ROWS)
    of_groups[:, -1], of_rows[:, -1] = np.log1p(counts), np.log1p(own_counts - counted)
    return of_groups, of_rows


def _starts_of_runs(rising: NDArray[Any]) -> NDArray[np.intp]:
    """For each value, the place of the first that equals it."""
    is_first = np.diff(rising, prepend=-1) > 0
    return np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
