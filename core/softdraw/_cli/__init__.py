"""The `softdraw` program: one module for each command."""
