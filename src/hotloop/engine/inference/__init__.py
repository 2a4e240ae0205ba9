"""Running a model without training it: prediction, the mean loss and generation."""
