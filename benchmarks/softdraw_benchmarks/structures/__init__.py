"""Time softdraw's structures against vectorised PyTorch versions of the same algorithms."""
