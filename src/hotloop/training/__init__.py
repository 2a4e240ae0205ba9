"""The training loop, prediction, and the state that they share."""
