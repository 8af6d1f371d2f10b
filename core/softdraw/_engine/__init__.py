"""One sampler for every backend: envelopes, and the draws and estimates made from them."""
