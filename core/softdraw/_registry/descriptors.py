"""What plugins register: frozen descriptions that name their code without importing it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import pluggy

from softdraw._indexes.index import Capabilities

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
    summary
        One line, for listings.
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
    """Describes a `MIPSIndex` subclass.

    Attributes
    ----------
    name, summary
        What users pass as `backend`, and one line for listings.
    target
        "module:Name", imported when the plugin is chosen; or the class itself.
    requires, extra
        The top-level modules that must be installed, and the softdraw extra that installs them, if one does.
    capabilities
        What the backend promises.

    Examples
    --------
    >>> softdraw.IndexPlugin("mine", "my_package:MyIndex", requires=["my_library"]).capabilities.exact
    False
    """

    capabilities: Capabilities = field(default_factory=Capabilities)


@dataclass(frozen=True, kw_only=True)
class StructurePlugin(Plugin):
    """Describes a `StructuredSampler` subclass. The suite tests it once with each of `check_options`.

    Attributes
    ----------
    name, target, summary, requires, extra
        As for `IndexPlugin`. Users pass the name to `softdraw.structure`.
    check_options
        Sets of keyword arguments for the class.

    Examples
    --------
    >>> softdraw.StructurePlugin("subset", "my_package:Subset", check_options=[{"k": 2}]).name
    'subset'
    """

    check_options: Sequence[Mapping[str, Any]] = field(default_factory=lambda: ({},))


@dataclass(frozen=True, kw_only=True)
class CommandPlugin(Plugin):
    """Describes a `click` command for the `softdraw` program.

    Attributes
    ----------
    name, target, summary, requires, extra
        As for `IndexPlugin`. Users run `softdraw NAME`.

    Examples
    --------
    >>> softdraw.CommandPlugin("hello", "my_package.cli:hello", summary="Say hello.").name
    'hello'
    """


class Hooks:
    """The hook that a plugin module implements."""

    @_hookspec
    def softdraw_plugins(self) -> Iterable[Plugin]:
        """Return the module's descriptors."""
        return ()
