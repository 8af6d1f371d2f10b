"""softdraw's version, which saved folders record."""

__version__ = "0.1.0"
