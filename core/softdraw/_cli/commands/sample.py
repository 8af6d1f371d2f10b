"""`softdraw sample`."""

import contextlib
import sys
from collections.abc import Callable, Generator, Iterable

import click

from softdraw._base.errors import InputError
from softdraw._base.memory import available_bytes, in_units
from softdraw._base.progress import progress
from softdraw._base.threads import thread_count
from softdraw._cli.column_options import ColumnOptions, column_options
from softdraw._cli.file_options import IdFile, id_file_option
from softdraw._cli.headings import Heading, flag
from softdraw._cli.histories import grouped_pairs
from softdraw._cli.item_finder import ItemFinder
from softdraw._cli.model_options import ListCommand
from softdraw._cli.output import Block, Style, output_options, printable, write_blocks
from softdraw._cli.output_file import OutputFile
from softdraw._cli.propensity_columns import PropensityColumns
from softdraw._cli.query_options import QueryInputs, query_input_options
from softdraw._cli.rule_options import RuleOptions, rule_options
from softdraw._cli.sample_job import SampleJob
from softdraw._cli.shard import Shard
from softdraw._cli.suggestions import SuggestingChoice
from softdraw._gumbel.model import GumbelMIPS, pool_of
from softdraw._queries.positions import MAX_SLOTS

_BYTES_A_DRAW = 160
_DEFAULT_RTOL = 0.02


@click.command(cls=ListCommand)
@click.option("-n", "--n-samples", type=click.IntRange(min=1), default=1, metavar="N", help="Draws for each query.")
@click.option("--slate", is_flag=True, help="Draw without replacement: an ordered Plackett-Luce slate.")
@rule_options
@flag(Heading.PROPENSITIES, "--propensities", is_flag=True, help="Add the probability of each draw.")
@flag(
    Heading.PROPENSITIES,
    "--inverse-propensity",
    is_flag=True,
    help="Add an unbiased 1 / probability, at the cost of more passes.",
)
@flag(
    Heading.PROPENSITIES,
    "--position-prob",
    is_flag=True,
    help="Add each item's chance of its slot, at the cost of more passes.",
)
@flag(
    Heading.PROPENSITIES,
    "--rtol",
    type=click.FloatRange(min=0),
    help="Their relative error; 0 is exact.  [default: 0.02]",
)
@click.option(
    "--seed", type=click.IntRange(min=0), metavar="N", help="Repeats the whole run.  [default: fresh entropy]"
)
@flag(
    Heading.OUTPUT,
    "-o",
    "--output",
    metavar="FILE",
    help="Write a .parquet, .csv or .jsonl file, replacing it when complete.",
)
@flag(Heading.OUTPUT, "--shard", metavar="I/N", help="Serve only share I of N of the queries, with I from 0 to N-1.")
@output_options
@query_input_options
@column_options
@id_file_option(
    "--exclude-pairs",
    "exclude_pairs",
    holds="pairs",
    help="Query ids and the item ids to leave out for them.",
    heading=Heading.FILTERS,
)
@flag(
    Heading.FILTERS,
    "--unknown",
    type=SuggestingChoice(["error", "ignore"]),
    default="error",
    show_default=True,
    help="What to do about an item in a filter that the model lacks.",
)
@flag(
    Heading.FILTERS,
    "--short",
    type=SuggestingChoice(["error", "pad"]),
    default="error",
    show_default=True,
    help="With pad, a query with too few possible items gets fewer rows.",
)
def sample(
    ask: Callable[..., QueryInputs],
    n_samples: int,
    slate: bool,
    rules: RuleOptions,
    propensities: bool,
    inverse_propensity: bool,
    position_prob: bool,
    rtol: float | None,
    seed: int | None,
    exclude_pairs: IdFile | None,
    unknown: str,
    short: str,
    output: str | None,
    shard: str | None,
    columns: ColumnOptions,
    style: Style,
) -> None:
    """Draw items with probability proportional to exp((query . row + bias) / temperature).

    FILE is a vector file or a saved index, and comes before --like. A few queries on a vector file are answered by
    the dense product, since they would not repay an index. Queries and pairs are streamed.

    \b
    softdraw sample vectors.txt --like king queen -n 10 --temperature 0.2
    softdraw sample index --queries users.npy -n 5 --slate --propensities --json
    softdraw sample index --queries users.parquet --exclude-pairs seen.parquet --slate -n 10 -o slates.parquet
    softdraw sample index --queries users.parquet --slate -n 10 --match price=..25 --at-most brand=2 --epsilon 0.05
    """
    wanted = PropensityColumns(propensities, inverse_propensity, position_prob, _DEFAULT_RTOL if rtol is None else rtol)
    if rtol is not None and not wanted.given:
        raise InputError("--rtol needs --propensities, --inverse-propensity or --position-prob")
    if position_prob and not (slate and n_samples <= MAX_SLOTS):
        raise InputError(f"--position-prob needs --slate, and -n of at most {MAX_SLOTS}")
    rules.require_slate(slate, n_samples)
    if output is not None and style != "table":
        raise InputError(f"give -o or --{style}, not both: the suffix of -o chooses the format")
    flags = click.get_current_context().params
    if flags["queries"] is None:
        if exclude_pairs is not None:
            raise InputError("--exclude-pairs needs --queries; with --like, use --exclude-file")
        if shard is not None or columns.flags:
            raise InputError(f"{next(iter(columns.flags.values()), '--shard')} needs --queries")
    if not slate and (needed := _BYTES_A_DRAW * n_samples) > available_bytes():
        raise InputError(f"-n {n_samples} needs {in_units(needed)} of memory, which is more than there is")
    file = None if output is None else OutputFile(output)
    job = SampleJob(
        n_samples=n_samples,
        slate=slate,
        propensities=wanted,
        rules=rules,
        columns=columns,
        shard=Shard() if shard is None else Shard.parse(shard),
        threads=thread_count(flags["threads"]),
        seed=seed,
        pad=short == "pad",
        style=file.style if file else style,
    )
    inputs = ask(streamed=True, unknown=unknown, columns=columns.flags)
    if file:
        file.require_apart([*inputs.paths, exclude_pairs.path if exclude_pairs else None])
    with contextlib.ExitStack() as stack:
        model = inputs.model
        histories = None
        if isinstance(model, GumbelMIPS):
            _require_plain(model, job, exclude_pairs)
        elif wanted.given and model.guarantee == "approximate":
            cause = f"{wanted.given[0]} needs exact or certified draws, but this {model.backend!r} index is approximate"
            raise InputError(f"{cause}; use one that is not tuned, or --backend auto")
        elif exclude_pairs is not None:
            finder = ItemFinder(model, exclude_pairs.path, unknown)
            histories = stack.enter_context(grouped_pairs(exclude_pairs, finder, inputs.labels))
            histories.require_matches(inputs.every_label())
        # A bar would garble rows that go to the same terminal.
        blocks = _counted(job.blocks(inputs, histories), shown=bool(file) or not sys.stdout.isatty())
        stack.callback(blocks.close)
        if not file:
            write_blocks(blocks, style)
            return
        file.write(blocks)
    origin = "" if isinstance(model, GumbelMIPS) else f", from the catalogue with fingerprint {model.fingerprint}"
    click.echo(printable(f"Wrote {job.n_rows:,} rows for {job.n_queries:,} queries to {output}{origin}"), err=True)


def _require_plain(model: GumbelMIPS, job: SampleJob, exclude_pairs: IdFile | None) -> None:
    for name in (*job.rules.given, *job.columns.flags.values()):
        raise InputError(f"a GumbelMIPS does not take {name}; build without --gumbel")
    if job.slate or job.propensities.given:
        raise InputError("a GumbelMIPS gives neither slates nor propensities; build without --gumbel")
    if exclude_pairs is not None:
        raise InputError("a GumbelMIPS cannot exclude or allow items; build without --gumbel")
    if job.n_samples > (most := pool_of(model).n_samples):
        raise InputError(f"-n is {job.n_samples}, but this GumbelMIPS was built for {most} draws")


def _counted(batches: Iterable[tuple[int, Block]], *, shown: bool) -> Generator[Block, None, None]:
    with progress(range(0), "Sampling", unit="query", unit_scale=True) as bar:
        for n_queries, block in batches:
            if shown:
                bar.update(n_queries)
            yield block
