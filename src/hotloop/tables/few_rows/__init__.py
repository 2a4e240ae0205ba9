"""Predicting one row or a few, where setting up takes longer than the arithmetic."""
