"""Readers for the files that vectors, queries and ids come in: one module for each format."""
