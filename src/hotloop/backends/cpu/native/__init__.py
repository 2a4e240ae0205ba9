"""Compiled kernels for the CPU: LLVM writes the machine code, and BLAS does the products."""
