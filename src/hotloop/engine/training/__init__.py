"""The training step, the loop that replays it, and what happens between epochs."""
