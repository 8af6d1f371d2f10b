"""What plugins register: frozen descriptions that name their code without importing it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import pluggy

from softdraw.plugin._index import Capabilities

hookimpl = pluggy.HookimplMarker("softdraw")
_hookspec = pluggy.HookspecMarker("softdraw")


@dataclass(frozen=True)
class Plugin:
    """The fields that all descriptors share.

    Attributes
    ----------
    name
        What users choose it by.
    target
        "module:Name", imported when the plugin is chosen. In-process plugins may give the object itself.
    requires
        Top-level modules that must be installed.
    extra
        The softdraw extra that installs them, if one does.
    """

    name: str
    target: Any
    _: KW_ONLY
    summary: str = ""
    requires: Sequence[str] = ()
    extra: str | None = None


@dataclass(frozen=True, kw_only=True)
class IndexPlugin(Plugin):
    """Describes a `MIPSIndex` subclass."""

    capabilities: Capabilities = field(default_factory=Capabilities)


@dataclass(frozen=True, kw_only=True)
class StructurePlugin(Plugin):
    """Describes a `StructuredSampler` subclass. The suite tests it once with each of `check_options`."""

    check_options: Sequence[Mapping[str, Any]] = field(default_factory=lambda: ({},))


@dataclass(frozen=True, kw_only=True)
class CommandPlugin(Plugin):
    """Describes a `click` command for the `softdraw` program."""


class Hooks:
    """The hook that a plugin module implements."""

    @_hookspec
    def softdraw_plugins(self) -> Iterable[Plugin]:
        """Return the module's descriptors."""
        return ()
