"""`softdraw bench`: the comparison of backends and the table of operations."""
