"""The file format of models, and writing files so that a failure loses nothing."""
