import pytest

import softdraw
from softdraw_conformance import CheckFailure
from softdraw_conformance._runner import cases


@pytest.fixture
def registered():
    """Register an index class as the backend "subject" for one test."""
    plugins = []

    def register(index_type, **capabilities):
        plugins.append(softdraw.IndexPlugin("subject", index_type, capabilities=softdraw.Capabilities(**capabilities)))
        softdraw.register(plugins[-1])
        return "subject"

    yield register
    for plugin in plugins:
        softdraw.unregister(plugin)


@pytest.fixture
def failures():
    """Run only the named checks of a plugin, and return the message of each that fails."""

    def run(name, *checks):
        listed, failed = {case.check.name: case for case in cases(name, 0)}, {}
        for check in checks:
            assert not listed[check].check.skipped
            try:
                listed[check]()
            except CheckFailure as failure:
                failed[check] = str(failure)
        return failed

    return run
