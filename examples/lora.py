"""Adapts a trained network to a related synthetic task, by training a change of rank 2 to each frozen weight."""

import numpy as np

import hotloop as hl

generator = np.random.default_rng(0)
X = generator.standard_normal((3000, 16), np.float32)
first_task = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
second_task = first_task + np.tanh(X[:, 3] - X[:, 4])

layers = [hl.nn.Dense(64, "gelu"), hl.nn.Dense(64, "gelu"), hl.nn.Dense(1)]
optimizer = hl.optim.Adam(0.01, schedule="cosine")
base = hl.Trainer(hl.nn.Sequential(*layers), optimizer=optimizer, batch_size=64, seed=0)
base.fit(X[:2000], first_task[:2000], epochs=20)

adapted_layers = [hl.nn.LoRA(layer, rank=2) for layer in layers]
adapted = hl.Trainer(hl.nn.Sequential(*adapted_layers), optimizer=optimizer, batch_size=64, seed=0)
adapted.set_parameters(base.parameters())  # a wrapped layer's parameters keep their names
validation = X[2500:], second_task[2500:]
adapted.fit(X[2000:2500], second_task[2000:2500], epochs=40, validation=validation)

before, after = base.mean_loss(*validation), adapted.mean_loss(*validation)
print(f"squared error on the second task: {before:.3f} before, {after:.3f} after")
