"""The errors that softdraw raises."""


class SoftdrawError(Exception):
    """Base of every error that softdraw raises on purpose. Its message is one line and names the cause."""


class InputError(SoftdrawError, ValueError):
    """An argument or a file holds a bad value."""


class PluginError(SoftdrawError):
    """A plugin or an extra is unknown, missing or broken."""
