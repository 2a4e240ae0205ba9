"""The work of the commands that take a table file."""
