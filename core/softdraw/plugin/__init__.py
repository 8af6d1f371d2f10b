"""The interface between softdraw and its plugins."""
