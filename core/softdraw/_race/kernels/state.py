"""The numbers that an envelope keeps for its query. Costs are times, in the bytes that could be read meanwhile."""

from softdraw._jit.records import Record, record


@record
class Forecast(Record):
    """An index's guesses about one query. They affect only the speed."""

    likely_log_z: float
    tight_to: float  # the level down to which tightening the bounds would gain nothing


@record
class Progress(Record):
    """The state that lets a kernel stop between rounds, and go on later."""

    # Set before the first round.
    allowance: float  # the cost at which to give up, since the dense product would be quicker
    look_cost: float  # the cost of proposing one row and checking its bound
    score_cost: float  # the further cost of scoring it
    min_rows: float  # a round's fixed cost, in rows
    allowed_excess: float  # how far a logit may be above its bound; infinite unless the bounds claim to be exact
    undershoot: float  # as in `Rounds`

    # Kept up by every round.
    spent: float
    n_rounds: int
    n_looked_at: float
    n_scored: int
    reach: float  # see `Aim.reach`
    log_z: float  # the latest estimate
    level: float  # the level wanted for the next round
    stretch: float  # the log of how much longer than first planned a window or a pilot must be

    # Only for draws.
    clock: float  # the log of the time that the race has reached

    # Only for estimates.
    is_last: bool  # whether the pilot is over, so that the next round gives the result
    lift: float  # see `Aim.lift`
    log_error: float  # the log of the standard error of exp(log_z)

    # Set with BOUND_BROKEN.
    broken_row: int
    broken_by: float
