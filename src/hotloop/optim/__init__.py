"""Optimizers: immutable descriptions of an update rule, its penalties and its schedule."""

from hotloop.optim.muon import Muon
from hotloop.optim.optimizers import SGD, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Muon", "Optimizer"]
