"""Errors, types, checks on input and the other small parts that every layer uses."""
