"""The built-in structures. Each is written twice: as the steps of the general recursion, and as batched kernels."""
