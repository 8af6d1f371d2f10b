"""Find plugins through the entry-point group `softdraw`, and import one when it is chosen."""

import dataclasses
import functools
import importlib
import importlib.metadata
import importlib.util
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import pluggy

from softdraw._base.errors import PluginError
from softdraw._indexes.index import Capabilities, MIPSIndex
from softdraw._registry.descriptors import CommandPlugin, Hooks, IndexPlugin, Plugin, StructurePlugin
from softdraw._registry.targets import require_index, require_methods, with_class_promises

P = TypeVar("P", bound=Plugin)
KINDS: dict[type[Plugin], str] = {IndexPlugin: "backend", StructurePlugin: "structure", CommandPlugin: "command"}


@dataclass(frozen=True)
class PluginStatus:
    """One line of `softdraw backends`.

    Attributes
    ----------
    name
        The plugin's name, or the entry point's.
    kind
        "backend", "structure", "command", or "entry point" for one that could not be loaded.
    state
        "ready", "missing" if a module that it requires is not installed, or "broken".
    detail
        The plugin's summary if it is ready; otherwise what is wrong, and what to install.

    Examples
    --------
    >>> softdraw.PluginStatus("mine", "backend", "missing", "install my_library").state
    'missing'
    """

    name: str
    kind: str
    state: Literal["ready", "missing", "broken"]
    detail: str


class Registry:
    """The descriptors of every entry point that loads, and the faults of those that do not."""

    def __init__(self) -> None:
        self._plugins: dict[tuple[bool, str], Plugin] = {}
        self._lock = threading.Lock()
        self.faults: dict[str, str] = {}

    def renew_lock(self) -> None:
        """A forked child inherits a lock without the thread that held it."""
        self._lock = threading.Lock()

    def discover(self) -> None:
        """Load each entry point by itself, so that a broken one costs only its own plugins."""
        points = importlib.metadata.entry_points(group="softdraw")
        # Built-ins load first, so another package that claims one of their names is reported and cannot replace it.
        for point in sorted(points, key=lambda point: (getattr(point.dist, "name", "") != "softdraw", point.name)):
            try:
                manager = pluggy.PluginManager("softdraw")
                manager.add_hookspecs(Hooks)
                manager.register(point.load())
                manager.check_pending()
                for plugins in manager.hook.softdraw_plugins():
                    for plugin in plugins:
                        self.add(plugin)
            except (Exception, SystemExit) as error:
                self.faults[point.name] = f"{point.value}: {_describe(error)}"

    def add(self, plugin: Plugin) -> None:
        if not isinstance(plugin, tuple(KINDS)):
            raise PluginError(f"expected an IndexPlugin, StructurePlugin or CommandPlugin, not {plugin!r}")
        with self._lock:
            if _key(plugin) in self._plugins or plugin.name == "auto":
                raise PluginError(f"the plugin name {plugin.name!r} is taken")
            self._plugins[_key(plugin)] = plugin

    def remove(self, plugin: Plugin) -> None:
        with self._lock:
            if self._plugins.get(_key(plugin)) is not plugin:
                raise PluginError(f"the plugin {plugin.name!r} is not registered")
            del self._plugins[_key(plugin)]

    def of_kind(self, kind: type[P]) -> dict[str, P]:
        return {plugin.name: plugin for plugin in list(self._plugins.values()) if isinstance(plugin, kind)}

    def find(self, kind: type[P], name: str) -> P:
        known = self.of_kind(kind)
        if not isinstance(name, str) or name not in known:
            raise self.unknown(KINDS.get(kind, "plugin"), name, known)
        return known[name]

    def unknown(self, kind: str, name: object, known: Iterable[str]) -> PluginError:
        broken = "".join(f"; entry point {point!r} failed to load ({why})" for point, why in self.faults.items())
        return PluginError(f"unknown {kind} {name!r}: choose from {', '.join(known)}{broken}")


@functools.cache
def registry() -> Registry:
    """Return the process's registry, discovering plugins on first use."""
    found = Registry()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=found.renew_lock)
    found.discover()
    return found


def register(plugin: Plugin) -> None:
    """Add a descriptor in this process only, with no entry point. Its name must be free.

    Parameters
    ----------
    plugin
        An `IndexPlugin`, a `StructurePlugin` or a `CommandPlugin`.

    Examples
    --------
    >>> plugin = softdraw.IndexPlugin("mine", find_descriptor("naive").target)
    >>> softdraw.register(plugin)
    >>> softdraw.LogLinear(np.eye(3), backend="mine").backend
    'mine'
    >>> softdraw.unregister(plugin)
    """
    registry().add(plugin)


def unregister(plugin: Plugin) -> None:
    """Take back a descriptor that was given to `register`.

    Parameters
    ----------
    plugin
        The same object that was registered.

    Examples
    --------
    >>> plugin = softdraw.IndexPlugin("mine", "my_package:MyIndex")
    >>> softdraw.register(plugin)
    >>> softdraw.unregister(plugin)
    >>> "mine" in descriptors(softdraw.IndexPlugin)
    False
    """
    registry().remove(plugin)


def plugins() -> list[PluginStatus]:
    """List every backend and structure with its state, importing each to learn it. Never raises for a bad plugin.

    Examples
    --------
    >>> {status.name: status.state for status in softdraw.plugins()}["naive"]
    'ready'
    """
    found = registry()
    listed = [_status(plugin, KINDS[kind]) for kind in (IndexPlugin, StructurePlugin) for plugin in _all(found, kind)]
    return listed + [PluginStatus(name, "entry point", "broken", why) for name, why in found.faults.items()]


def descriptors(kind: type[P]) -> dict[str, P]:
    """Return the registered descriptors of one kind by name, importing none of their targets.

    Parameters
    ----------
    kind
        `IndexPlugin`, `StructurePlugin` or `CommandPlugin`.

    Examples
    --------
    >>> descriptors(IndexPlugin)["naive"].capabilities.exact
    True
    """
    return registry().of_kind(kind)


def find_descriptor(name: str) -> IndexPlugin | StructurePlugin:
    """Return a backend's or a structure's descriptor. An unknown name is an error that lists the known ones.

    Parameters
    ----------
    name
        The name that it was registered under.

    Examples
    --------
    >>> type(find_descriptor("top_k")).__name__
    'StructurePlugin'
    """
    known: dict[str, IndexPlugin | StructurePlugin] = {**descriptors(IndexPlugin), **descriptors(StructurePlugin)}
    if not isinstance(name, str) or name not in known:
        raise registry().unknown("backend or structure", name, known)
    return known[name]


def dense_backend() -> str:
    """Name the backend that is the dense product. Ours are registered first, so no other package changes this."""
    return _first_backend(dense=True)


def indexed_backend() -> str:
    """Name the backend with bounds of its own that "auto" chooses for a large catalogue."""
    return _first_backend(dense=False)


def is_dense(backend: str) -> bool:
    return registry().find(IndexPlugin, backend).capabilities.dense


def _first_backend(dense: bool) -> str:
    for name, plugin in descriptors(IndexPlugin).items():
        if plugin.capabilities.bounds and plugin.capabilities.dense == dense:
            return name
    raise registry().unknown("backend", "auto", descriptors(IndexPlugin))


def load_target(plugin: Plugin) -> Any:
    """Import and return what a descriptor names. An error says what to install, or which method the class lacks.

    Parameters
    ----------
    plugin
        A descriptor of any kind.

    Examples
    --------
    >>> load_target(find_descriptor("naive")).__name__
    'NaiveIndex'
    """
    target = _imported(plugin)
    if isinstance(plugin, IndexPlugin):
        require_index(plugin, target)
    elif isinstance(plugin, StructurePlugin):
        require_methods(target, f"structure {plugin.name!r}")
    return target


def _imported(plugin: Plugin) -> Any:
    if missing := _missing(plugin):
        raise PluginError(f"{plugin.name!r} needs {', '.join(missing)}: {install_hint(plugin.extra, *missing)}")
    if not isinstance(plugin.target, str):
        return plugin.target
    module, _, attribute = plugin.target.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:  # native libraries fail to import in many ways
        hint = f"; to repair it, {install_hint(plugin.extra)}" if plugin.extra else ""
        raise PluginError(f"{plugin.name!r} failed to load from {plugin.target}: {_describe(error)}{hint}") from error


def load_index(name: str) -> tuple[IndexPlugin, type[MIPSIndex]]:
    """Return a backend's descriptor, with all its capabilities, and its class."""
    plugin = registry().find(IndexPlugin, name)
    kind = load_target(plugin)
    return dataclasses.replace(plugin, capabilities=with_class_promises(plugin.capabilities, kind)), kind


def capabilities_of(plugin: IndexPlugin) -> Capabilities:
    """Import a backend, and return all that it promises: what its descriptor says, and what follows from its class.

    Parameters
    ----------
    plugin
        A backend's descriptor.

    Examples
    --------
    >>> capabilities_of(find_descriptor("quantized")).bounds
    True
    """
    return with_class_promises(plugin.capabilities, load_target(plugin))


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say which extra installs it.

    Parameters
    ----------
    module, extra
        What to import, and the extra of softdraw that installs it.
    purpose
        What needs it, for the error's message.

    Examples
    --------
    >>> import_extra("scipy", "conformance", "the suite").__name__
    'scipy'
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PluginError(f"{purpose} needs {module.partition('.')[0]}: {install_hint(extra)}") from error


def install_hint(extra: str | None, *modules: str) -> str:
    if extra is None:
        return f"install the package that provides {', '.join(modules)}"
    return f"install the extra softdraw[{extra}], with `pip install '.[{extra}]'` in softdraw's folder"


def _all(found: Registry, kind: type[Plugin]) -> list[Plugin]:
    return list(found.of_kind(kind).values())


def _key(plugin: Plugin) -> tuple[bool, str]:
    """Backends and structures share their names, since `softdraw check NAME` takes either."""
    return isinstance(plugin, CommandPlugin), plugin.name


def _missing(plugin: Plugin) -> list[str]:
    return [module for module in plugin.requires if not _is_installed(module)]


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def _status(plugin: Plugin, kind: str) -> PluginStatus:
    try:
        load_target(plugin)
    except PluginError as error:
        return PluginStatus(plugin.name, kind, "missing" if _missing(plugin) else "broken", str(error))
    return PluginStatus(plugin.name, kind, "ready", plugin.summary)


def _describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
