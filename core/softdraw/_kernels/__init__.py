"""Numba kernels over plain arrays. Checking input is their callers' job."""
