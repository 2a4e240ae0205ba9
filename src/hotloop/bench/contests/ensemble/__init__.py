"""`ensemble-train`: many small networks, trained at once."""
