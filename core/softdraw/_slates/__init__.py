"""Slates under rules: each slot follows a mixture of softmaxes over the items that may come next.

That is the recursion of Struminsky et al. (2021), in which each race runs on the index of Mussmann and Ermon (2016).
`so_far.py` says what may come next, and `members.py` has the distributions. `batch.py` is the way in.
"""
