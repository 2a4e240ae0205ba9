"""Running launches: memory, streams, CUDA graphs, and every call into the driver and NVIDIA's libraries."""
