"""Every registered backend and structure passes the suite."""

import re

from softdraw import IndexPlugin
from softdraw._registry.discovery import registry
from softdraw_conformance import parametrize_with_checks


@parametrize_with_checks()
def test_conformance(check):
    measured = check()
    if check.check.name == "theorem_3_3_estimate_band":
        declared = registry().find(IndexPlugin, check.plugin).capabilities
        if not declared.exact and declared.additive_error != 0:
            # At settings that never miss, the approximation theorems would be passed without being tested.
            assert int(re.search(r"missed the maximum in (\d+)", measured)[1]) > 0
