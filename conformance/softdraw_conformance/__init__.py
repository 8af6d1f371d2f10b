"""The checks that every softdraw plugin passes. They need the extra `conformance`."""

from softdraw_conformance._check import CheckFailure
from softdraw_conformance._runner import CheckResult, parametrize_with_checks, run_checks

__all__ = ["CheckFailure", "CheckResult", "parametrize_with_checks", "run_checks"]
