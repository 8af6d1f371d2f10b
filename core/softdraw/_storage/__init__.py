"""Saving, loading and pickling models. docs/saved-format.md defines the format."""
