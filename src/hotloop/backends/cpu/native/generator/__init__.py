"""Writes LLVM's intermediate language: the means to, each op's form, and the kernel of a region."""
