"""The race's loops, compiled by Numba."""
