"""Published Transformers, from the Hugging Face Hub or from a folder. `model.py` is the way in."""
