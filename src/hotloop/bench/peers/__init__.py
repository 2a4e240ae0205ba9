"""The other frameworks. Each is imported only in the process that measures it."""
