"""`softdraw warmup`."""

import click

from softdraw._base.errors import SoftdrawError
from softdraw._cli.headings import HeadedCommand
from softdraw._cli.output import printable
from softdraw._jit import kernel_cache
from softdraw._loglinear.warmup import warmup as compile_kernels


@click.command(cls=HeadedCommand)
def warmup() -> None:
    """Compile the kernels now, so that no later call waits, and say where they are cached.

    Run it while building an image: the cache is used even when it is read-only. NUMBA_CACHE_DIR chooses its folder.
    """
    compile_kernels()
    if kernel_cache.unsaved:
        raise SoftdrawError(f"the kernels were compiled, but not saved: {min(kernel_cache.unsaved)}")
    click.echo("The compiled kernels are in:")
    for folder in sorted(kernel_cache.folders_in_use):
        click.echo(f"  {printable(str(folder))}")
