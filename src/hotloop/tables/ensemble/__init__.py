"""`hl.EnsembleClassifier` and `hl.EnsembleRegressor`: many networks, trained at once and weighted."""
