"""The CUDA backend. Only `gpu`, `cublaslt` and `triton_worker` import a GPU library."""
