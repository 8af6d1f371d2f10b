"""Binary files of arrays: NumPy, safetensors, HDF5, PyTorch, .fvecs and .fbin."""
