"""The CPU backend: BLAS for products, and NumPy on cache-sized blocks of rows for the rest."""
