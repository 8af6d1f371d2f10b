"""What all compiled code shares: Numba's decorators, the kernel cache, records and vectors."""
