"""The formats of table files. Each is one class in a file of its own, named in `reader.py`."""
