"""Whole jobs with a pretrained model, timed beside the libraries built on Transformers. Each job is one file."""
