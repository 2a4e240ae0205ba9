"""The CUDA backend. Only `runtime` and `toolchain.triton_worker` import a GPU library."""
