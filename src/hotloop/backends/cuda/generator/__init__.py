"""Generates one Triton kernel from a region, for a choice of tiling."""
