from hypothesis import HealthCheck, settings

# Derandomised, so that a run never depends on luck; no deadline, since a first call may compile a kernel.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
