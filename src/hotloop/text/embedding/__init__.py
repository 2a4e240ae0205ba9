"""`hl.Embedder`: a vector for each text, from a pretrained model."""
