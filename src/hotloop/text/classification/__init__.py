"""`hl.TextClassifier`: a pretrained Transformer that is fine-tuned to give each text a label."""
