"""Saving, loading and pickling models. docs/saving.md defines the format."""
