"""Learning θ from observed items, and averaging a model over many θ."""
