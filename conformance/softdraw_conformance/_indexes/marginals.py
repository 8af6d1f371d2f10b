"""The draws and slates of `LogLinear` over the backend."""

from softdraw import IndexPlugin
from softdraw_conformance._check import Check


def marginal_checks(plugin: IndexPlugin) -> list[Check]:
    return []
