"""The shape of a choice among a region's implementations."""

from collections.abc import Callable
from typing import TypeAlias

from hotloop.backends.cuda.launches import Launch

Option: TypeAlias = Callable[[], list[Launch]]  # builds its launches only when asked
Stage: TypeAlias = dict[str, Option]  # interchangeable ways to compute the same values, the default first
Plan: TypeAlias = list[Stage]  # one way to cut a region into stages that run in turn
Choice: TypeAlias = tuple[str, list[str]]  # a plan's label, and a label for each of its stages
