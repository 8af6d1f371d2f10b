"""The colour of each method, which is the same in every plot."""

import zlib

# The examples use these two as well, under Matplotlib's names "tab:blue" and "black".
SOFTDRAW = "#1f77b4"
DENSE = "#000000"
GUMBEL_MIPS = "#8c564b"
SAMPLED_SOFTMAX = "#e69f00"

_CONTESTANTS = {
    "quantized": SOFTDRAW,
    "dense-numpy": DENSE,
    "dense-torch": DENSE,
    "dense-gumbel": DENSE,
    "naive": "#666666",
    "gumbel-mips": GUMBEL_MIPS,
    "faiss-top-k": "#d62728",
    "scann-top-k": "#f07c00",
    "faiss": "#009e73",
    "scann": "#8e6bbf",
    "nmslib": "#7a8b22",
    "hskm": "#cc79a7",
    "lsh": "#c9a800",
}
_SPARE = ("#00605a", "#a0146e", "#5b3a8c", "#3f6b1d", "#9a6a00", "#7d8597")


def of_contestant(name: str) -> str:
    """Return a colour that depends on the name alone, and not on who else takes part."""
    return _CONTESTANTS.get(name) or _SPARE[zlib.crc32(name.encode()) % len(_SPARE)]
