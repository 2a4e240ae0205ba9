"""The benchmark: the same work in hotloop and in its peers, checked against a reference and then timed."""
