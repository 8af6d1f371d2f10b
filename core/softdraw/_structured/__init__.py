"""Combinatorial structures drawn by the recursive Gumbel-max trick."""
