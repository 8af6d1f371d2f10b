"""What a benchmark runs on, and its form on disk."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from softdraw._base.types import Float32, Float64


@dataclass(frozen=True, eq=False)
class Workload:
    """A catalogue and queries for it, with the temperature folded into the queries.

    Attributes
    ----------
    queries
        Those that are measured.
    typical
        Others like them, for building and tuning only. None if there are none.
    """

    features: Float32
    queries: Float32
    typical: Float32 | None = None
    bias: Float64 | None = None

    def save(self, folder: Path) -> None:
        """Write one .npy file for each array."""
        for name, array in vars(self).items():
            if array is not None:
                np.save(folder / f"{name}.npy", array, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path) -> "Workload":
        """Read what `save` wrote into memory, so that no timing waits for a disk."""
        return cls(**{path.stem: np.load(path, allow_pickle=False) for path in folder.glob("*.npy")})
