"""Small tables widened with zeros to a few common widths, so that they share a GPU's compiled kernels."""
