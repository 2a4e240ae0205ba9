"""A sequence classifier from the public layers. Its synthetic task: does the 1 come before the 2?"""

import numpy as np

import hotloop as hl


class Classifier(hl.nn.Layer):
    def forward(self, scope, tokens):
        x = scope.apply("embedding", hl.nn.Embedding(vocab_size=10, width=32), tokens)
        x = scope.apply("block", hl.nn.EncoderBlock(heads=2, feed_forward=64), x, tokens)
        x = scope.apply("pooling", hl.nn.AttentionPooling(heads=2), x, tokens)  # a row for each sequence
        return scope.apply("output", hl.nn.Dense(2), x)


generator = np.random.default_rng(0)
sequences = [generator.permutation([1, 2, *generator.integers(3, 10, n)]) for n in generator.integers(1, 10, 2500)]
labels = np.array([np.argmax(x == 1) < np.argmax(x == 2) for x in sequences])

trainer = hl.Trainer(Classifier(), "cross_entropy", hl.optim.Adam(5e-3, schedule="linear"), batch_size=32, seed=0)
trainer.fit((sequences[:2000],), labels[:2000], epochs=5, verbose=True)

accuracy = np.mean(trainer.predict((sequences[2000:],)).argmax(1) == labels[2000:])
print(f"held-out accuracy {accuracy:.3f}")
