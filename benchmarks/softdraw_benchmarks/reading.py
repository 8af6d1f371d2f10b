"""Peak memory and speed of `read_vectors` on generated text, against gensim's loader or another checkout.

Run `python -m softdraw_benchmarks.reading`. Each reader gets a fresh process, so that its peak is its own.
"""

import importlib.util
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

import softdraw

_BLOCK_ROWS = 10_000
_DISTINCT_VALUES = 100_000


@dataclass(frozen=True)
class Reading:
    seconds: float
    peak_bytes: int
    checksum: int


def write_files(folder: Path, n_rows: int, width: int) -> tuple[Path, Path]:
    """Write the same seeded rows as word2vec text and as CSV, with six decimals as the word2vec tool does."""
    generator = np.random.default_rng(0)
    # Formatting every value anew would take longer than the benchmark. Neither reader gains from the repeats.
    spellings = np.array([f"{value:.6f}" for value in generator.standard_normal(_DISTINCT_VALUES)], dtype=object)
    text_path = folder / "vectors.txt"
    csv_path = folder / "vectors.csv"
    with text_path.open("w") as text, csv_path.open("w") as table:
        text.write(f"{n_rows} {width}\n")
        table.write(",".join(["id", *(f"d{at}" for at in range(width))]) + "\n")
        for start in range(0, n_rows, _BLOCK_ROWS):
            rows = generator.choice(spellings, (min(_BLOCK_ROWS, n_rows - start), width)).tolist()
            block = "".join(f"word{number} {' '.join(row)}\n" for number, row in enumerate(rows, start))
            text.write(block)
            table.write(block.replace(" ", ","))
    return text_path, csv_path


def measure(reader: str, path: Path) -> Reading:
    """Read `path`, counting the time and the resident memory that come after the imports."""
    if reader == "gensim":
        from gensim.models import KeyedVectors

        load = KeyedVectors.load_word2vec_format
    else:
        load = softdraw.read_vectors
    before = _peak_bytes()
    start = time.perf_counter()
    loaded = load(str(path))
    seconds = time.perf_counter() - start
    peak = _peak_bytes() - before
    return Reading(seconds, peak, zlib.crc32(loaded.vectors if reader == "gensim" else loaded.features))


def _peak_bytes() -> int:
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's peak
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    else:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _in_fresh_process(reader: str, path: Path, checkout: Path | None = None) -> Reading:
    """Run `measure` in a new interpreter, with the softdraw of `checkout` if one is given."""
    search = [str(checkout.resolve() / "core")] if checkout else []
    search += [str(Path(__file__).parents[1]), *sys.path]
    script = (
        f"import sys; sys.path[:] = {search!r}; from softdraw_benchmarks.reading import measure; "
        f"print(*vars(measure({reader!r}, {str(path)!r})).values())"
    )
    seconds, peak, checksum = subprocess.check_output([sys.executable, "-c", script], text=True).split()[-3:]
    return Reading(float(seconds), int(peak), int(checksum))


@click.command(help=__doc__)
@click.option("--rows", "n_rows", type=click.IntRange(1), default=1_000_000, show_default=True)
@click.option("--width", type=click.IntRange(1), default=100, show_default=True)
@click.option("--no-gensim", is_flag=True, help="Leave out the baseline.")
@click.option("--against", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Another checkout.")
def main(n_rows: int, width: int, no_gensim: bool, against: Path | None) -> None:
    has_gensim = importlib.util.find_spec("gensim") is not None
    with tempfile.TemporaryDirectory() as folder:
        text_path, csv_path = write_files(Path(folder), n_rows, width)
        readings = {
            "softdraw, word2vec text": _in_fresh_process("softdraw", text_path),
            "softdraw, CSV": _in_fresh_process("softdraw", csv_path),
        }
        if against is not None:
            readings["other, word2vec text"] = _in_fresh_process("softdraw", text_path, against)
            readings["other, CSV"] = _in_fresh_process("softdraw", csv_path, against)
        if has_gensim and not no_gensim:
            readings["gensim, word2vec text"] = _in_fresh_process("gensim", text_path)
    if len({reading.checksum for reading in readings.values()}) > 1:
        raise click.ClickException("the readers disagree about the values")
    baseline = readings.get("gensim, word2vec text")
    array_bytes = 4 * n_rows * width
    click.echo(f"{n_rows:,} rows of width {width}; the final array takes {array_bytes / 1e6:,.0f} MB")
    click.echo(f"{'reader':<24}{'seconds':>9}{'times as fast as gensim':>25}{'peak / array':>14}")
    for name, reading in readings.items():
        speed = f"{baseline.seconds / reading.seconds:.2f}" if baseline else "-"
        click.echo(f"{name:<24}{reading.seconds:>9.2f}{speed:>25}{reading.peak_bytes / array_bytes:>14.2f}")
    if not has_gensim:
        click.echo("gensim is not installed, so there is no baseline for speed; `pip install gensim` adds it.")


if __name__ == "__main__":
    main()
