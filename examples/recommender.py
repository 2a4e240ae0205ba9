"""Predicts synthetic ratings from a user's id, an item's id and a few features, with a million items in the catalog."""

from dataclasses import dataclass

import numpy as np

import hotloop as hl


@dataclass(frozen=True)
class Recommender(hl.nn.Layer):
    users: int
    items: int
    width: int = 16

    def forward(self, scope, user, item, features):
        # Sparse tables update only the rows of a batch, so a larger catalog makes a step no longer.
        taste = scope.apply("users", hl.nn.Lookup(self.users, self.width, sparse=True), user)
        traits = scope.apply("items", hl.nn.Lookup(self.items, self.width, sparse=True), item)
        context = scope.apply("context", hl.nn.Sequential(hl.nn.Dense(64, "relu"), hl.nn.Dense(1)), features)
        return hl.ops.row_sum(taste * traits) + context


def synthetic_ratings(count, users, items):
    """Only 300 of the items are ever rated. A rating is the match of two hidden vectors, plus the features' effect."""
    generator = np.random.default_rng(0)
    tastes, traits = generator.standard_normal((users, 4)), generator.standard_normal((300, 4))
    user, rated = generator.integers(0, users, count), generator.integers(0, 300, count)
    features = generator.standard_normal((count, 8), np.float32)
    ratings = (tastes[user] * traits[rated]).sum(1) / 2 + features[:, 0] * features[:, 1]
    item = generator.choice(items, 300, replace=False)[rated]
    return {"user": user, "item": item, "features": features}, ratings


def main():
    model = Recommender(users=500, items=1_000_000)
    X, y = synthetic_ratings(60_000, model.users, model.items)
    training = {name: x[:50_000] for name, x in X.items()}, y[:50_000]
    validation = {name: x[50_000:] for name, x in X.items()}, y[50_000:]

    trainer = hl.Trainer(model, "squared_error", hl.optim.AdamW(0.02, schedule="cosine"), batch_size=512, seed=0)
    trainer.fit(*training, epochs=8, validation=validation)
    error = trainer.mean_loss(*validation)
    print(f"squared error on held-out ratings: {error:.3f}, against {y.var():.3f} for their mean")
    return error


if __name__ == "__main__":
    main()
