"""Op graphs as ONNX. The inputs and outputs of each kind of model are in its own package's `exporting.py`."""
