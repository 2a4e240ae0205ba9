"""Getting data in: arrays, files and batches."""
