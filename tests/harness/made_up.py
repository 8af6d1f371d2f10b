"""Results in the form that `softdraw bench` saves, with figures that nobody measured."""

from softdraw_benchmarks.harness.operations import METHODS

DENSE_MS = 40.0
# The guarantee at default settings, then (TV, ms) for that and for each other setting.
CURVES = {
    "dense-numpy": ("exact", [(0, 40)]),
    "dense-torch": ("exact", [(0, 56)]),
    "dense-gumbel": ("exact", [(0, 41)]),
    "faiss-top-k": ("approximate", [(0.56, 0.9), (0.75, 0.4), (0.3, 4), (0.08, 25)]),
    "scann-top-k": ("approximate", [(0.55, 0.45), (0.76, 0.15), (0.3, 2), (0.08, 12)]),
    "gumbel-mips": ("approximate", [(0.85, 3.3), (0.8, 20)]),
    "naive": ("exact", [(0, 24)]),
    "quantized": ("certified", [(0, 0.5), (1e-4, 0.3), (0.003, 0.2), (0.05, 0.14)]),
    "faiss": ("approximate", [(0.017, 2.9), (0.1, 1), (0.001, 12), (0, 45)]),
    "hskm": ("approximate", [(0.013, 7), (0.1, 2), (0.002, 19)]),
    "stranger": ("approximate", [(0.0007, 16), (0.03, 4)]),
}


def comparison(names=CURVES):
    return _results("comparison", [_entry(name) for name in names])


def operations():
    race = {"dense_seconds": DENSE_MS / 1e3, "seconds": DENSE_MS / 64e3, "speedup": 64, "speedup_by_round": [64]}
    points = [
        race
        | {
            "operation": name,
            "label": "one draw" if name == "draw" else name,
            "guarantee": "certified",
            "dense_share": 0,
        }
        for name in METHODS
    ]
    entry = {"name": "LogLinear", "backend": "quantized", "status": "ok", "points": points, "p99_over_median": 2}
    return _results("operations", [entry | {"build_seconds": 6, "memory_bytes": 10**8}])


def _entry(name):
    guarantee, curve = CURVES[name]
    points = [
        {
            "settings": {},
            "default": at == 0,
            "guarantee": "approximate" if at else guarantee,
            "mean_tv": tv,
            "max_tv": tv,
            "additive_error": 0,
            "log_z_rms_error": 0,
            "p50_seconds": ms / 1e3,
            "p99_seconds": ms / 1e3,
            "speedup": DENSE_MS / ms,
            "speedup_by_round": [DENSE_MS / ms],
            "batch_queries_per_second": 100,
            "break_even_queries": None,
        }
        for at, (tv, ms) in enumerate(curve)
    ]
    costs = {"build_seconds": 5, "memory_bytes": 10**8, "dense_seconds": DENSE_MS / 1e3}
    return costs | {"name": name, "kind": "baseline" if "-" in name else "backend", "status": "ok", "points": points}


def _results(report, entries):
    machine = {
        "cpu": "A CPU",
        "cores": 2,
        "simd": ["AVX2"],
        "blas": {"library": "openblas", "version": "1", "kernel": "Haswell"},
        "versions": {"python": "3", "numpy": "2", "numba": "1"},
        "variables": {},
    }
    setup = {"format": 1, "threads": 1, "seed": 0, "warnings": [], "machine": machine}
    return setup | {
        "report": report,
        "workload": {"name": "made-up", "rows": 300_000, "width": 300},
        "entries": entries,
    }
