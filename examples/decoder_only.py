"""A decoder-only language model from the public layers, on synthetic lines such as `fcah>hacf.`, a byte a token."""

import numpy as np

import hotloop as hl


class LanguageModel(hl.nn.Layer):
    def forward(self, scope, tokens):
        x = scope.apply("embedding", hl.nn.Embedding(vocab_size=128, width=32), tokens)
        for number in range(2):
            x = scope.apply(f"block.{number}", hl.nn.DecoderBlock(heads=2, feed_forward=64, norm="pre"), x, tokens)
        return scope.apply("output", hl.nn.Dense(128), scope.apply("norm", hl.nn.LayerNorm(), x))


words = ["".join(letters) for letters in np.random.default_rng(0).choice(list("abcdefgh"), (2000, 4))]
lines = [list(f"{word}>{word[::-1]}.".encode()) for word in words if word != "face"]

trainer = hl.Trainer(LanguageModel(), "cross_entropy", hl.optim.Adam(1e-2, schedule="linear"), batch_size=32, seed=0)
trainer.fit(([line[:-1] for line in lines],), [line[1:] for line in lines], epochs=4, verbose=True)

(continuation,) = trainer.generate([list(b"face>")], max_length=5)
completion = "face>" + "".join(map(chr, continuation))
print(completion)
