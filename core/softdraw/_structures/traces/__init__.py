"""The races behind a structure, in batches: their noise, likelihood and gradients."""
