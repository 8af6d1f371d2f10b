"""Registers `softdraw bench`."""

from softdraw import CommandPlugin, hookimpl


@hookimpl
def softdraw_plugins() -> list[CommandPlugin]:
    summary = "Compare backends on speed against error."
    target = "softdraw_benchmarks._cli:bench"
    return [CommandPlugin("bench", target, summary=summary, requires=("matplotlib", "psutil", "scipy"), extra="bench")]
