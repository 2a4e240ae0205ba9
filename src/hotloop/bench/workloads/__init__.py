"""What is timed: the networks, their sizes and their data."""
