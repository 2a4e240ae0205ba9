"""A Trainer's model as ONNX."""
