"""The columns of `softdraw sample` that say how likely its draws were."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from softdraw._base.results import Draws
from softdraw._base.types import Array
from softdraw._loglinear.methods import SoftmaxModel


@dataclass(frozen=True)
class PropensityColumns:
    """Which are wanted. Those `of_draws` come with the draws; the others each cost a further call."""

    of_draws: bool
    inverse: bool
    position: bool
    rtol: float

    @property
    def given(self) -> list[str]:
        flags = {
            "--propensities": self.of_draws,
            "--inverse-propensity": self.inverse,
            "--position-prob": self.position,
        }
        return [flag for flag, is_set in flags.items() if is_set]

    def compute(
        self, model: SoftmaxModel, thetas: Array, draws: Draws, slate: bool, given: dict[str, Any]
    ) -> dict[str, Any]:
        """Return columns in the shape of the draws. `given` has the conditions, rules and seeds that made those."""
        columns: dict[str, Any] = {}
        if draws.log_prob is not None:
            columns["probability"] = np.exp(draws.log_prob.value)
            columns["log_prob"] = draws.log_prob.value
            columns["stderr"] = draws.log_prob.stderr
            if slate:
                columns["prefix_log_prob"] = np.cumsum(draws.log_prob.value, axis=1)
        if self.inverse:
            estimate = model.inverse_propensity(thetas, draws.ids, replace=not slate, rtol=self.rtol, **given)
            columns["inverse_propensity"] = estimate.value
            columns["inverse_propensity_stderr"] = estimate.stderr
        if self.position:
            estimate = model.position_prob(thetas, draws.ids, rtol=self.rtol, **given)
            columns["position_prob"] = estimate.value
            columns["position_prob_stderr"] = estimate.stderr
        return columns
