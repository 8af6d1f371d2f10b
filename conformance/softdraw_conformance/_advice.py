"""What to do about a failure of each check."""

_CONTRACT = "search must return k distinct rows with their true scores, best first, and then row -1 with score -inf."
_RECALL = f"{_CONTRACT} If recall is low, raise the effort in check_options."
_SMALL = "Search libraries often refuse such data. Use dense_search for it, as CandidateIndex does."
_SHARED = "Return new arrays from each call, and keep scratch space and settings in local variables, not on self."
_LOW_BOUND = (
    "Make the bound hold for every row and query: use each row's own worst-case error, round lengths up, and work in "
    "float64. If it cannot, weaken the guarantee."
)
_BAND = "Raise the effort in check_options, or declare an additive_error and a miss_rate that the search keeps to."
_EXACT_DRAWS = "The search loses maxima that it claims to find. Fix any failure above first, or weaken the claim."
_DRAWS = "Draws rest on the search or the bounds: fix any failure above first. If there is none, weaken the claim."
_RACES = "races must list exactly the keys that each winner of run beat, and run must decide by those races alone."

_ADVICE = {
    "loads": "Correct or install what the message names. `softdraw backends` lists the plugins that were found.",
    "order_and_scores": _RECALL,
    "padding_when_k_exceeds_n": _CONTRACT,
    "tiny_catalogues": _SMALL,
    "narrow_and_odd_widths": f"{_SMALL} A CandidateIndex can set min_width.",
    "duplicate_rows": _SMALL,
    "zero_rows_and_queries": "Do not divide by a length or a scale that may be 0.",
    "uneven_norms": "Rank by inner product, not by cosine or distance. If recall is still low, raise check_options.",
    "off_centre_data": "Allow for negative scores, and for rows whose mean is far from 0.",
    "every_row_is_found": "Find where the rows that are named get lost, in the build or in the search.",
    "tall_catalogue": "Look for a limit on rows, a narrow integer type in memory or on disk, or a lost last block.",
    "wide_catalogue": "Look for a limit on the number of columns, or a last block of them that is dropped.",
    "search_is_exact": 'Find why the row is lost, or do not claim "exact".',
    "inputs_are_untouched": "Copy an array before you change it, or before you give it to a library that does.",
    "repeatable_builds": "Take all randomness from context.seed, or declare Capabilities(repeatable=False).",
    "threads": _SHARED,
    "interleaved_searches": _SHARED,
    "interleaved_bounds": _SHARED,
    "search_settings": "List settings as JSON values, and make with_settings return a copy.",
    "effort_buys_accuracy": "Make the work grow with effort, and list search_settings from cheapest to costliest.",
    "save_move_and_load": "Save all that search needs, with relative paths and no pickle. load must only read.",
    "dense_has_no_index": "Remove dense=True, which is only for the plain dense product.",
    "damaged_files": "Check each array's shape and each stored position's range in load, or remove checks_files=True.",
    "removed_rows": "load must not depend on the features of removed rows. If it does, return None from without.",
    "half_precision": "Read the rows by indexing the StoredFeatures, or do not set reads_stored_features.",
    "absorbed_rows": "absorbing must index every row of the new features, under its new number.",
    "bounds_are_offered": f"Set check_options at which the bounds answer queries. If one is too low: {_LOW_BOUND}",
    "bounds_hold": _LOW_BOUND,
    "bounds_at_worst_queries": f"A query may point along a row's rounding error. {_LOW_BOUND}",
    "bounds_over_seeds": f"The bounds must hold under any seed. {_LOW_BOUND}",
    "bounds_after_loading": "Save all that the bounds depend on, at full precision.",
    "error_band": _BAND,
    "theorem_3_1_exponential_maxima": _BAND,
    "theorem_3_2_searches_a_call": "search must answer each query of a batch, and leave the queries as they are.",
    "theorem_3_2_variance": _EXACT_DRAWS,
    "stored_noise_marginals": _EXACT_DRAWS,
    "theorem_3_3_estimate_band": _BAND,
    "theorem_3_4_probability_band": _BAND,
    "no_systematic_tilt": "Look for a scale or an order that favours some rows, or raise the effort in check_options.",
    "error_at_default_settings": "The backend must also build and search with no options.",
    "draw_marginals": _DRAWS,
    "slate_marginals": _DRAWS,
    "filtered_requests": _DRAWS,
    "draws_are_valid": "Make run and is_valid agree on what a structure is.",
    "masks_are_respected": "Never choose a key whose noise is -inf. Raise ValueError if no structure is left.",
    "padding_changes_nothing": "Make value_shape, key_mask and indicators treat padded positions as absent.",
    "large_scores_change_nothing": "Compare scores by their differences, and subtract the maximum before any exp.",
    "winners_have_the_best_noise": f"{_RACES} Set optimum only if the result is that optimum.",
    "argmax_has_the_highest_total": "run_argmax must maximise the total score, which a greedy choice may not.",
    "traces_follow_their_probabilities": _RACES,
    "score_is_the_gradient": "log_prob_batch must return the gradient of the value that it returns.",
    "estimators_are_unbiased": _RACES,
    "conditional_noise_gives_its_trace": _RACES,
    "conditional_noise_is_gumbel": _RACES,
}


SEARCH_FROM_BOUNDS = (
    "softdraw makes your search from upper_bounds, so the fault is there. Fix the failures under bounds first, and "
    "allow for this check's data."
)


def advice_for(check: str) -> str:
    """Return the advice for a check, whose name may have a variant in brackets."""
    return _ADVICE.get(check.partition("[")[0], "")
