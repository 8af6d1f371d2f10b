"""`LogLinear`: its catalogue, its arguments and its results."""
