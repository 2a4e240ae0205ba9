"""Two towers learn to match queries with documents, and the other documents of a batch are the negatives.

The pairs are synthetic: a document is some words, and its query is three of them in another vocabulary.
"""

import numpy as np

import hotloop as hl


class Tower(hl.nn.Layer):
    def forward(self, scope, words):
        x = hl.ops.pool(scope.apply("words", hl.nn.Lookup(200, 64), words), words, "mean")
        return x * hl.ops.rsqrt(hl.ops.row_sum(x * x) + 1e-6)


class TwoTowers(hl.nn.Layer):
    def forward(self, scope, query, document):
        asked, offered = scope.apply("query", Tower(), query), scope.apply("document", Tower(), document)
        scores = hl.ops.pairwise(asked, offered) / 0.1  # a row for each query, and a column for each document
        is_own = hl.ops.equal(hl.ops.row_index(scores), hl.ops.column_index(scores))
        return {"query": asked, "document": offered, "loss": -hl.ops.row_sum(hl.ops.log_softmax(scores) * is_own)}


generator = np.random.default_rng(0)
translation = generator.permutation(200)
documents = [generator.choice(200, generator.integers(4, 9), replace=False) for _ in range(5200)]
queries = [translation[words[:3]] for words in documents]

trainer = hl.Trainer(TwoTowers(), {"loss": "mean"}, hl.optim.Adam(0.02, schedule="cosine"), batch_size=128, seed=0)
trainer.fit({"query": queries[:5000], "document": documents[:5000]}, epochs=5)

# Each tower runs by itself.
asked = trainer.predict({"query": queries[5000:]}, output="query")
offered = trainer.predict({"document": documents[5000:]}, output="document")
recall = np.mean((asked @ offered.T).argmax(1) == np.arange(200))
print(f"the right document comes first of 200 for {recall:.0%} of new queries")
