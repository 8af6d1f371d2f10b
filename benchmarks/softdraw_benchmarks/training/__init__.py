"""Held-out loss against training time, for the dense loss, sampled softmax and both modes of `cross_entropy`."""
