"""The large softmax: `IndexedLinear` and its losses."""
