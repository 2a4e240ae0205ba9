"""Running launches: their memory, the threads, and BLAS."""
