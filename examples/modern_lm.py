"""A language model with RMSNorm, rotary positions, grouped heads and SwiGLU, trained with Muon and then sampled.

Its text is synthetic, a byte a token: lines such as `fcah>hacf.`, with a word of any letters and then its mirror image.
"""

import numpy as np

import hotloop as hl

attention = hl.nn.Attention(heads=4, kv_heads=2, causal=True, rotary=hl.nn.Rotary(), bias=False)
block = hl.nn.Block(attention, hl.nn.SwiGLU(hidden=64), hl.nn.RMSNorm())
model = hl.nn.Decoder(vocab_size=128, width=48, layers=2, block=block)

generator = np.random.default_rng(0)
words = ["".join(generator.choice(list("abcdefgh"), length)) for length in generator.integers(3, 6, 3000)]
lines = [list(f"{word}>{word[::-1]}.".encode()) for word in words if word not in ("bad", "face", "hedge")]

optimizer = hl.optim.Muon(1e-2, schedule="linear")
trainer = hl.Trainer(model, "cross_entropy", optimizer, batch_size=32, seed=0)
trainer.fit(([line[:-1] for line in lines],), [line[1:] for line in lines], epochs=4, verbose=True)


def complete(prompts, **search):
    outputs = trainer.generate([list(x.encode()) for x in prompts], end_id=ord("."), max_length=12, **search)
    return [prompt + "".join(map(chr, ids)) for prompt, ids in zip(prompts, outputs, strict=True)]


completions = complete(["bad>", "face>", "hedge>"])
samples = complete(["c"] * 20, temperature=0.8, top_p=0.95, seed=0)
print(*completions, *samples, sep="\n")
