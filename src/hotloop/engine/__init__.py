"""`hl.Trainer` and its parameters: a model on a device, fed, trained and run."""
