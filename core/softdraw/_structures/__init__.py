"""Combinatorial structures: their samplers, traces and gradient estimators."""
