"""The work of the commands that read a table file and run a model of text, which needs both `tables` and `text`."""
