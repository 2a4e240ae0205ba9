"""What the members of a pack are: their settings, and one graph for their models."""
