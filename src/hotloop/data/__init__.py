"""What the engine takes: arrays, sequences of token ids, and arrays mapped from files."""
