"""Checking that an engine does the work, and timing it."""
