"""The rows that a fit does not train on: which they are, and how a model is judged on them."""
