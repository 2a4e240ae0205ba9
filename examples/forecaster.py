"""Causal convolutions forecast the next three values at each step of a series. The series are synthetic waves."""

import numpy as np

import hotloop as hl

AHEAD = 3


class Forecaster(hl.nn.Layer):
    def forward(self, scope, series):
        x = scope.apply("input", hl.nn.CausalConv(48, size=4), series.values, series)
        for dilation in (1, 2, 4):
            x = x + scope.apply(f"dilated.{dilation}", hl.nn.CausalConv(48, 3, "gelu", dilation), x, series)
        return series.values + scope.apply("change", hl.nn.Dense(AHEAD), x)


generator = np.random.default_rng(0)
waves = []
for length in generator.integers(40, 80, 600):
    period, phase = generator.uniform(6, 20), generator.uniform(0, 2 * np.pi)
    waves.append(np.sin(2 * np.pi * np.arange(length) / period + phase) + generator.normal(0, 0.05, length))
past = [wave[:-AHEAD] for wave in waves]
future = [np.lib.stride_tricks.sliding_window_view(wave[1:], AHEAD) for wave in waves]

optimizer = hl.optim.Adam(0.005, schedule="cosine")
trainer = hl.Trainer(Forecaster(), "squared_error", optimizer, batch_size=8, seed=0)
trainer.fit({"series": past[:500]}, future[:500], epochs=6)

forecasts = np.array([steps[-1] for steps in trainer.predict({"series": past[500:]})])
truth = np.array([wave[-AHEAD:] for wave in waves[500:]])
error = np.mean((forecasts - truth) ** 2)
naive = np.mean((np.array([series[-1:] for series in past[500:]]) - truth) ** 2)
print(f"squared error {error:.3f} on new series, and {naive:.3f} by repeating the last value")
