"""Find the public classes and functions, their members and their parameters."""

import ast
import importlib
import inspect
import textwrap

MODULES = ["softdraw", "softdraw.plugin", "softdraw.torch", "softdraw.distributed", "softdraw_conformance"]
PROTOCOLS = {"__call__", "__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}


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
