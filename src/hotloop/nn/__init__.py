"""Layers and losses: immutable descriptions that trace to ops and hold no numbers."""

from hotloop.nn.layers import Activation, Dense, Dropout, LayerNorm, Residual, Sequential
from hotloop.nn.losses import BinaryCrossEntropy, CrossEntropy, Huber, Loss, SquaredError
from hotloop.nn.scope import Layer, Scope, normal, uniform

__all__ = [
    "Activation",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "Dense",
    "Dropout",
    "Huber",
    "Layer",
    "LayerNorm",
    "Loss",
    "Residual",
    "Scope",
    "Sequential",
    "SquaredError",
    "normal",
    "uniform",
]
