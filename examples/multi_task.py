"""One network for two tasks on synthetic customers: which plan they take, and what they spend where that is known."""

import numpy as np

import hotloop as hl


class Customers(hl.nn.Layer):
    def forward(self, scope, region, usage):
        x = scope.apply("region", hl.nn.Lookup(50, 32), region) + scope.apply("usage", hl.nn.Dense(32), usage)
        x = scope.apply("shared", hl.nn.Dense(64, "gelu"), hl.ops.gelu(x))
        return {"plan": scope.apply("plan", hl.nn.Dense(3), x), "spend": scope.apply("spend", hl.nn.Dense(1), x)}


generator = np.random.default_rng(0)
region, usage = generator.integers(50, size=5000), generator.standard_normal((5000, 4))
need = generator.standard_normal(50)[region] + usage[:, 0] * usage[:, 1]
plan, spend = np.digitize(need, [-0.5, 0.5]), need + np.abs(usage[:, 2])
known_spend = np.where(generator.random(5000) < 0.5, spend, np.nan)


def part(rows):
    return {"region": region[rows], "usage": usage[rows]}, {"plan": plan[rows], "spend": known_spend[rows]}


trainer = hl.Trainer(
    Customers(),
    {"plan": "cross_entropy", "spend": "huber"},
    hl.optim.Adam(0.01, schedule="cosine"),
    loss_weights={"spend": 2.0},
    ignore_label={"spend": np.nan},
    batch_size=64,
    seed=0,
)
trainer.fit(*part(slice(4000)), epochs=15, validation=part(slice(4000, 4500)))

X, _ = part(slice(4500, None))
accuracy = np.mean(trainer.predict(X, output="plan").argmax(1) == plan[4500:])
error = np.mean((trainer.predict(X, output="spend")[:, 0] - spend[4500:]) ** 2)
print(f"held out: accuracy of the plan {accuracy:.3f}, squared error of the spend {error:.3f}")
