"""The docstrings' examples run, and every public function has one and explains its parameters."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import softdraw
import softdraw.torch
from softdraw._loglinear.methods import SoftmaxModel
from softdraw._queries.conditions import Conditions, SlateConditions
from support.public_names import is_ours, members, parameters, public_objects

# Methods that are there to be overridden, and that users do not call. Abstract ones need no entry.
HOOKS = {
    softdraw.MIPSIndex: {"bounds", "search_settings", "with_settings", "without"},
    softdraw.CandidateIndex: {"validate_options"},
    softdraw.StructuredSampler: {
        *("indicators", "is_valid", "key_mask", "trace_length", "value_shape"),
        *("as_batch", "draw_batch", "races_batch", "solve_batch", "traces_of"),
    },
    softdraw.RecursiveSampler: {"start"},
    softdraw.torch.IndexedLinear: {"extra_repr"},
}
PUBLIC = {path: value for path, value, first in public_objects() if path == first and is_ours(value)}


def defined_members(cls):
    """Yield each public method and property as its name, its function and the class that defines it."""
    for name in members(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        member = vars(owner)[name] if owner else None
        for wrapped in ("__func__", "fget", "func"):
            member = getattr(member, wrapped, member)
        if inspect.isfunction(member):
            yield name, member, owner


def documented():
    found = {*PUBLIC.values(), SoftmaxModel, Conditions, SlateConditions}
    for cls in list(filter(inspect.isclass, found)):
        found |= {*filter(is_ours, cls.__mro__), *(function for _, function, _ in defined_members(cls))}
    return sorted((value for value in found if ">>>" in (value.__doc__ or "")), key=label)


def label(value):
    return f"{value.__module__}.{value.__qualname__}"


def is_hook(cls, name):
    abstract = any(name in getattr(base, "__abstractmethods__", ()) for base in cls.__mro__)
    return (abstract and inspect.isabstract(cls)) or any(name in HOOKS.get(base, ()) for base in cls.__mro__)


def callables():
    """List each public function and method once, with its class if it has one."""
    found = {}
    for path, value in PUBLIC.items():
        if not inspect.isclass(value):
            found[value] = pytest.param(value, None, id=path)
            continue
        for name, function, _ in defined_members(value):
            method = getattr(value, name)
            is_method = inspect.isfunction(method) or inspect.ismethod(method)
            if is_method and not name.startswith("_") and not is_hook(value, name):
                found.setdefault(function, pytest.param(method, value, id=f"{path}.{name}"))
    return list(found.values())


def example_code(value):
    return "".join(example.source for example in doctest.DocTestParser().get_examples(inspect.getdoc(value) or ""))


@pytest.mark.parametrize("value", documented(), ids=label)
def test_an_example_prints_what_it_shows(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {**vars(inspect.getmodule(value)), "np": np, "softdraw": softdraw, "Path": Path}
    if value.__module__.startswith("softdraw.torch"):
        names["torch"] = torch
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(value), names, label(value), None, None)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    assert runner.run(test, out=report.append).failed == 0, "".join(report)


@pytest.mark.parametrize(("function", "cls"), callables())
def test_a_public_function_has_an_example(function, cls):
    # PyTorch calls `forward` when the module itself is called.
    call = "(" if function.__name__ == "forward" else f".{function.__name__}("
    assert example_code(function) or (cls and any(call in example_code(base) for base in filter(is_ours, cls.__mro__)))


@pytest.mark.parametrize(("function", "cls"), callables())
def test_a_public_function_explains_every_parameter(function, cls):
    text = inspect.getdoc(function) or ""
    assert text
    if "**conditions" in text:
        text += "\n" + inspect.getdoc(Conditions) + "\n" + inspect.getdoc(SlateConditions)
    # A parameter is explained by an entry of a NumPy-style section, or by prose that names it in backticks.
    entries = " ".join(re.findall(r"^([*\w, ]+?)(?: :.*)?\n {4}\S", text, re.MULTILINE))
    explained = {*re.findall(r"\w+", entries), *re.findall(r"`\**(\w+)`", text)}
    names = [parameter.name for parameter in parameters(function) if not parameter.name.startswith("_")]
    assert [name for name in names if name not in explained] == []
