"""Measure a model or a policy: audits, tuning and off-policy values."""
