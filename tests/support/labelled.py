"""Synthetic texts whose label one letter decides, for the tiny random checkpoints to learn."""

import numpy as np

TOPICS = {"cards": "c", "loans": "l", "rates": "r"}
QUICK = {"epochs": 2, "batch_size": 16, "random_state": 0}
LEARNS = QUICK | {"epochs": 12, "learning_rate": 0.01}


def topics(count=90, seed=0):
    """The texts, and their labels."""
    generator = np.random.default_rng(seed)
    labels = [list(TOPICS)[number % len(TOPICS)] for number in range(count)]
    fillers = (generator.choice(list("aeiou"), generator.integers(1, 5)) for _ in labels)
    return [" ".join([*words, TOPICS[label]]) for words, label in zip(fillers, labels, strict=True)], labels
