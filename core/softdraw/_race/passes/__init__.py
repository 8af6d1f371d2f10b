"""The kernels of a pass: weigh every allowed row from its 4-bit code or its float32 product, and sample by the weights.

`serving.py` is the entry. It prepares queries (`codes.py`), weighs tiles for one query (`tiles.py`) or for many
(`together.py`), and picks rows (`sampling.py`). For E[x], a batch keeps its rows' weights (`powers.py`).
docs/guarantee.md has the proof.
"""
