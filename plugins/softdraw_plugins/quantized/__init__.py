"""The `quantized` backend: low-bit codes as upper bounds. docs/guarantee.md derives what they promise."""
