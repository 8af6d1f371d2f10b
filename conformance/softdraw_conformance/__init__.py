"""The checks that every softdraw plugin passes."""
