"""Every registered backend and structure passes the suite."""

import re

from softdraw.plugin import capabilities_of, find_descriptor
from softdraw_conformance import parametrize_with_checks


@parametrize_with_checks()
def test_conformance(check):
    measured = check()
    if check.check.name == "theorem_3_3_estimate_band":
        declared = capabilities_of(find_descriptor(check.plugin))
        if not declared.exact and declared.additive_error != 0:
            # At settings that never miss, the approximation theorems would be passed without being tested.
            n_found, n_searches = re.match(r"(\d+) of (\d+) searches found", measured).groups()
            assert int(n_found) < int(n_searches)
