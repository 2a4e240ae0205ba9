"""The commands of the models of text, a file for each."""
