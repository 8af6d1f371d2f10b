"""The checks that every softdraw plugin passes. They need the extra `conformance`.

The manual's page on the suite says what each check requires. These are their data and tolerances.

**Search results.** Up to 1,200 rows, at the default options. Recall and `every_row_is_found` use `check_options`.
`off_centre_data` has a mean of 5 in each coordinate.

**Planted winners.** The search is at `check_options`, with k = N / 100. The tall catalogue is 70,001 × 8, in runs of
4,096 rows and a last run of 16. The first or last row of a run that is missed is sought again with k = N / 10 and
N / 3. The wide catalogue is 601 × 1,101, with rows that stand out only in one run of 128 columns.

**Awkward catalogues.** Each has up to 19 queries: zero, random, along an axis, along its longest and shortest rows, and
in the directions that strain it most. `search_is_exact` asks for the top 1, 10 and 600, at the default options and at
`check_options`.

| Catalogue | Rows |
|---|---|
| `clustered` | 1,200 × 64, built with `typical_queries` that some queries are unlike |
| `uneven_norms` | 4,000 × 48, with log-normal lengths |
| `outlying_rows` | 20,000 × 32, whose last 8 columns are small except in three rows |
| `uneven_columns` | 1,200 × 37, off centre, with column scales from 1e-3 to 1e5 |
| `sparse_rows` | 3,000 × 40 zeros and ones, with duplicates, zero rows and rare columns |
| `sorted_rows` | 45,000 × 12, in 30 topics whose rows lie side by side |
| `few_short_rows` | 19 × 3, of length near 1e-6 |
| `tall`, `wide` | Those of the planted winners |

**Effort.** On 3,000 × 48 rows, recall may fall by 0.1 and the number of candidates by 10%, since a larger search need
not contain a smaller one. Of settings that are not efforts, the first and the last are compared.

**Damaged files.** Each file that grows with the catalogue has its middle half, or 256 bytes of that, overwritten in
three ways. A `.npy` file also gets a header with half its length, which must be refused or change no answer. On Linux
each load runs in a forked process, so that a crash or a hang is reported.

**Bounds.** Each is compared with its logit in float64, allowing 1e-6 × (1 + |logit|) for rounding. The comparison
covers:

- temperatures from 0.02 to 50, and logits with spreads from 0.1 to 10;
- no bias, a normal bias, and one that also holds −1e4, −1e30 and −inf;
- for provisional `Bounds`: every depth that `depths` lists, the screen, what `fill` gives a query alone and in a batch,
  what `tighten` makes of those, and each tuned mode that does not call itself approximate. What `fill` lowers by its
  `leeway` is not compared.

`bounds_over_seeds` uses 300 × 32 rows and no bias. `bounds_at_worst_queries` uses widths of 48 and 512, and finds the
queries for certified bounds on another build. For those bounds the suite watches the share of low bounds among all
rows, and among those that were low before. Ville's inequality keeps the false-alarm rate at 1e-9, however the rows of
one build are correlated.

**Stored noise.** The data are 1,200 clustered rows of width 16, with 256 noise columns, searched with k = 1. A measured
c is the 99th percentile of the shortfall over 1,536 held-out searches: one measured on the draws under test would prove
nothing. The tilt is from 3,584 searches, in standard deviations under the softmax. A search that ranks with θ 15% too
large passes every other check of this group. `error_at_default_settings` makes 256 searches, and
`theorem_3_2_variance` 200 builds. `theorem_3_4_probability_band` chooses its sets by row number and by rank.

**Draws.** These run at `check_options`, and some items are impossible. Exact and certified draws are tested for fit by
item, by rank and in successive pairs; and slates of three by item and by rank. Approximate ones are averaged over
queries.

**Filters.** The model has 6,000 × 24 rows. Some of the likeliest are removed, and 60 are added. Its views allow 60% and
10% of the items, and each view's best item is removed afterwards. Each view gives 300 slates of three (50 if
approximate), with a different `exclude` for each query, and propensities at `rtol=0.02`. If the draws are exact or
certified, each log-propensity must be within 0.2 of the truth, and 1 / propensity must be unbiased.

**The suite's own tests** pass an index that errs by exactly c, as badly as it may, and fail it at c / 2. They pass
bounds that are too low at exactly the rate 1e-6. They fail a 5% error in the temperature, reused noise, an ignored
filter, and propensities that are 2% too high.
"""

from softdraw_conformance._check import CheckFailure
from softdraw_conformance._runner import CheckResult, parametrize_with_checks, run_checks

__all__ = ["CheckFailure", "CheckResult", "parametrize_with_checks", "run_checks"]
