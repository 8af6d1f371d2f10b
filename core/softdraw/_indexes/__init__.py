"""`MIPSIndex`, and the base classes that supply most of a backend."""
