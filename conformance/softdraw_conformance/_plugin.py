"""Registers `softdraw check`."""

from softdraw import CommandPlugin, hookimpl


@hookimpl
def softdraw_plugins() -> list[CommandPlugin]:
    summary = "Run the conformance suite on a backend or a structure."
    target = "softdraw_conformance._cli:check"
    return [CommandPlugin("check", target, summary=summary, requires=("scipy",), extra="conformance")]
