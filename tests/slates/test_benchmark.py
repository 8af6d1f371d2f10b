import numpy as np
from click.testing import CliRunner

from softdraw_benchmarks import rules


def test_the_benchmark_reports_every_case():
    output = CliRunner().invoke(rules.main, ["--rows", "5000", "--width", "16", "--users", "1"], catch_exceptions=False)
    assert all(float(line.split()[-2]) > 0 for line in output.output.splitlines()[2:])
    assert len(output.output.splitlines()) == 7


def test_its_baseline_keeps_to_the_same_rules():
    features = np.random.default_rng(0).standard_normal((5000, 8), dtype=np.float32)
    shop = rules.Shop(features, features[:50])
    seen = np.arange(2500)
    for serve in (shop.by_numpy, shop.by_softdraw):
        capped = serve(features[0], seen, {"at_most": {"topic": 1}})
        matched = serve(features[0], seen, {"match": {"price": slice(20, 30)}})
        assert len(set(shop.topics[capped])) == len(set(matched)) == 10
        assert min(*capped, *matched) >= 2500
        assert (np.abs(shop.prices[matched] - 25) <= 5).all()
