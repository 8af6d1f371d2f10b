"""Structures as PyTorch distributions, and their gradient estimators."""
