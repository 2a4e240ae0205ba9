"""The ops of sequence models, whose matrices have a row for each token."""
