"""The CPU backend: BLAS for products, and for the rest compiled kernels or, in a short job, NumPy."""
