"""`hl.Translator`: a Transformer that is trained on pairs of lines."""
