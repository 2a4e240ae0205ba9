"""A variational autoencoder of synthetic points that lie near a curved surface in 12 dimensions."""

import numpy as np

import hotloop as hl

decoder = hl.nn.Sequential(hl.nn.Dense(64, "gelu"), hl.nn.Dense(12))


class Autoencoder(hl.nn.Layer):
    def forward(self, scope, x):
        hidden = scope.apply("encoder", hl.nn.Dense(64, "gelu"), x)
        mean = scope.apply("mean", hl.nn.Dense(2), hidden)
        log_variance = scope.apply("log_variance", hl.nn.Dense(2), hidden)
        code = mean + hl.ops.exp(log_variance / 2) * scope.noise(mean)  # in prediction the noise is zero
        divergence = hl.ops.row_sum(mean**2 + hl.ops.exp(log_variance) - 1 - log_variance) / 2  # from a standard normal
        return {"code": code, "reconstruction": scope.apply("decoder", decoder, code), "divergence": divergence}


generator = np.random.default_rng(0)
X = np.tanh(generator.standard_normal((4000, 2)) @ generator.standard_normal((2, 12)))
X += generator.normal(0, 0.05, X.shape)

losses = {"reconstruction": "squared_error", "divergence": "mean"}  # "mean" needs no target
optimizer = hl.optim.Adam(0.01, schedule="cosine")
trainer = hl.Trainer(Autoencoder(), losses, optimizer, loss_weights={"divergence": 0.005}, batch_size=64, seed=0)
trainer.fit(X[:3500], {"reconstruction": X[:3500]}, epochs=15)

error = trainer.mean_loss(X[3500:], {"reconstruction": X[3500:]}, output="reconstruction")
codes = trainer.predict(X[3500:], output="code")

# The decoder alone makes new points from random codes.
weights = {name.removeprefix("decoder."): x for name, x in trainer.parameters().items() if name.startswith("decoder.")}
sampler = hl.Trainer(decoder)
sampler.set_parameters(weights)
samples = sampler.predict(generator.standard_normal((500, 2)))
print(f"held-out squared error {error:.4f}; deviation of the data {X.std():.2f}, and of new points {samples.std():.2f}")
