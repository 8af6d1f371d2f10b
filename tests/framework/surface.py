"""Describe the public surface, one fact a line. As a script, rewrite the list of additions since the release."""

import ast
import contextlib
import importlib.util
import inspect
import textwrap
from pathlib import Path
from unittest import mock

import click
import numpy as np

import softdraw
from softdraw._cli.main import main

RELEASED = Path(__file__).with_name("surface_released.txt")
ADDED = Path(__file__).with_name("surface_added.txt")
MODULES = ["softdraw", "softdraw.plugin", "softdraw.torch", "softdraw.distributed", "softdraw_conformance"]
PROTOCOLS = {"__call__", "__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}


def read(path):
    return set(path.read_text(encoding="utf-8").splitlines())


def write(path, facts):
    path.write_text("".join(f"{fact}\n" for fact in sorted(facts)), encoding="utf-8")


def describe():
    return {*_python(), *_command("command softdraw", main, click.Context(main)), *_hooks(), *_plugins()}


def public_objects():
    """Yield each public name, its object, and the name that the object first appeared under."""
    first = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, value, first.setdefault(id(value), path)


def is_ours(value):
    return (inspect.isclass(value) or inspect.isroutine(value)) and value.__module__.startswith("softdraw")


def members(cls):
    """Name the public methods, properties, fields and attributes that a class has from softdraw's code."""
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base), *_assigned_to_self(base)}
    if issubclass(cls, tuple):
        names |= {"__getitem__", "__iter__"}
    return sorted(name for name in names if not name.startswith("_") or name in PROTOCOLS)


def parameters(function):
    listed = list(inspect.signature(function).parameters.values())
    return listed[1:] if listed and listed[0].name == "self" else listed


def _assigned_to_self(cls):
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def _python():
    for path, value, first in public_objects():
        yield path
        if not is_ours(value):
            continue
        if path != first:
            yield f"{path} is {first}"
        elif inspect.isclass(value):
            yield from _class(path, value)
        else:
            yield from _signature(path, value)


def _class(path, cls):
    public = [value for _, value, _ in public_objects()]
    for base in cls.__mro__[1:]:
        if base in public or not (is_ours(base) or base.__name__ in ("ABC", "Generic", "object")):
            yield f"{path} extends {base.__name__}"
    if inspect.isfunction(cls.__init__) or inspect.isfunction(cls.__new__):
        yield from _signature(path, cls)
    for name in members(cls):
        yield f"{path}.{name}"
        member = getattr(cls, name, None)
        if getattr(member, "__isabstractmethod__", False):
            yield f"{path}.{name} required"
        if inspect.isfunction(member) or inspect.ismethod(member):
            yield from _signature(f"{path}.{name}", member)


def _signature(path, function):
    for position, parameter in enumerate(parameters(function)):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{path}({'*' if parameter.kind is parameter.VAR_POSITIONAL else '**'})"
            continue
        entry = f"{path}({parameter.name})"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{entry} position {position}"
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"{entry} keyword"
        yield f"{entry} required" if parameter.default is parameter.empty else f"{entry} = {parameter.default!r}"


def _command(path, command, context):
    yield path
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for parameter in command.params:
        flags = [f"argument {arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        for flag in [*flags, *parameter.secondary_opts]:
            entry = f"{path}({flag})"
            yield f"{entry} switch" if getattr(parameter, "is_flag", False) else f"{entry} value"
            yield from (f"{entry} choice {choice}" for choice in getattr(parameter.type, "choices", ()))
            if parameter.required:
                yield f"{entry} required"
            # Versions of click differ in how they spell "no default" and "off".
            elif isinstance(parameter.default, str | int | float) and parameter.default is not False:
                yield f"{entry} = {parameter.default!r}"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            subcommand = command.get_command(context, name)
            if is_ours(subcommand.callback):
                yield from _command(f"{path} {name}", subcommand, context)


def _hooks():
    hooks = inspect.getmodule(softdraw.IndexPlugin).Hooks
    for name in members(hooks):
        yield f"hook {name}"
        yield from _signature(f"hook {name}", getattr(hooks, name))


def _plugins():
    for plugin in importlib.import_module("softdraw_plugins").softdraw_plugins():
        is_backend = isinstance(plugin, softdraw.IndexPlugin)
        path = f"{'backend' if is_backend else 'structure'} {plugin.name}"
        yield path
        if not all(map(importlib.util.find_spec, plugin.requires)):
            # Not every library installs on every platform, so its options are taken as listed.
            yield from (fact for fact in read(RELEASED) | read(ADDED) if fact.startswith(f"{path}("))
            continue
        module, _, name = plugin.target.partition(":")
        target = getattr(importlib.import_module(module), name)
        if is_backend:
            yield from (f"{path}({option}) keyword" for option in _options(target))
        else:
            yield from _signature(path, target)


def _options(backend):
    """Start a build, and stop it where it declares its options."""
    with (
        mock.patch.object(softdraw.BuildContext, "with_defaults", side_effect=InterruptedError) as declared,
        contextlib.suppress(InterruptedError),
    ):
        backend.build(np.eye(64, dtype=np.float32), softdraw.BuildContext(seed=0, threads=1))
    return declared.call_args.kwargs


if __name__ == "__main__":
    write(ADDED, describe() - read(RELEASED))
