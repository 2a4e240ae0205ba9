"""From a kernel's source to machine code: Triton's compiler in other processes, and the cache on disk."""
