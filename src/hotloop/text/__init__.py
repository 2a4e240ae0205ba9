"""Models of text: `hl.Translator`, its files and its subwords."""
