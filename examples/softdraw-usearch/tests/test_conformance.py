from softdraw_conformance import parametrize_with_checks


@parametrize_with_checks("usearch", "projection", "interval_schedule")
def test_plugin_conforms(check):
    check()
