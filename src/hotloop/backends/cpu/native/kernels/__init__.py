"""The written kernels: products, and the ops that have a kernel of their own."""
