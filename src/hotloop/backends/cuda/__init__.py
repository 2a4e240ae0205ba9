"""The CUDA backend. Only `gpu`, `cublaslt` and `triton_compiler` touch a GPU library."""
