"""Models of text, with a package for each, and what they share: files, subwords and pretrained weights."""
