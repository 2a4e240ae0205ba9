"""Networks for tables: `hl.MLPClassifier` and `hl.MLPRegressor`."""
