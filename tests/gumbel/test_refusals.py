"""Bad input, and builds that cannot fit in memory."""

import numpy as np
import pytest

from softdraw import GumbelMIPS, SoftdrawError
from softdraw._base.errors import InputError
from softdraw._base.memory import available_bytes

FEATURES = np.eye(3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"features": np.empty((0, 3))}, "features is empty"),
        ({"features": [[1.0], [np.nan]]}, "features row 1 holds NaN"),
        ({"n_samples": 0}, "n_samples must be"),
        ({"pool_factor": 1.5}, "pool_factor must be"),
        ({"bias": [0, 1]}, "bias must have shape"),
        ({"bias": [-np.inf] * 3}, "no item is possible"),
        ({"ids": ["a", "b", "a"]}, "repeats 'a'"),
        ({"threads": 0}, "threads must be"),
        ({"seed": -1}, "seed must be"),
        ({"options": {"nprobe": np.int64(3)}}, "unknown key 'nprobe'"),
        ({"options": ["nprobe"]}, "options must be a dict"),
        ({"options": {"nprobe": {1}}}, "options must hold only"),
        ({"n_samples": 10**9, "pool_factor": 10**9}, "use LogLinear, which stores no noise"),
    ],
)
def test_a_bad_argument_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        GumbelMIPS(**{"features": FEATURES} | arguments)


def test_an_unknown_backend_is_not_replaced():
    with pytest.raises(SoftdrawError, match="unknown backend 'fais'"):
        GumbelMIPS(FEATURES, backend="fais", seed=0)


@pytest.mark.parametrize("method", ["sample", "inverse_partition"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"theta": [1, 2]}, "theta has width 2"),
        ({"theta": [1, np.nan, 3]}, "theta holds NaN"),
        ({"temperature": -1}, "temperature must be"),
        ({"temperature": 1e-320}, "logits overflow"),
        ({"seed": [1, 2]}, "seed has 2 values for 1 queries"),
    ],
)
def test_a_bad_call_is_named(method, arguments, cause):
    with pytest.raises(InputError, match=cause):
        getattr(GumbelMIPS(FEATURES, seed=0), method)(**{"theta": [1, 2, 3]} | arguments)


def test_z_is_undefined_at_temperature_zero():
    with pytest.raises(InputError, match="temperature must be above 0"):
        GumbelMIPS(FEATURES, seed=0).inverse_partition([1, 2, 3], temperature=0)


def test_the_memory_limit_counts_the_copies_that_a_library_makes(monkeypatch):
    monkeypatch.setattr("softdraw._gumbel.model.available_bytes", lambda: 4 * 3 * 503)
    assert GumbelMIPS(FEATURES, seed=0).sample([1, 2, 3]).ids.shape == (100,)
    with pytest.raises(InputError, match=r"500 noise columns need 18\.1 kB of memory, but 6\.0 kB is available"):
        GumbelMIPS(FEATURES, backend="faiss", seed=0)
    with pytest.raises(InputError, match="505 noise columns"):
        GumbelMIPS(FEATURES, n_samples=101, seed=0)


V2 = {"proc/self/cgroup": "0::/pod/job\n", "sys/fs/cgroup/pod/job/memory.max": "max\n"}


@pytest.mark.parametrize(
    ("files", "due"),
    [
        ({}, 1024_000),
        (V2, 1024_000),
        (
            V2
            | {
                "sys/fs/cgroup/pod/memory.max": "9000\n",
                "sys/fs/cgroup/pod/memory.current": "4000\n",
                "sys/fs/cgroup/pod/memory.stat": "anon 3700\ninactive_file 200\nactive_file 100\n",
            },
            5300,
        ),
        (V2 | {"sys/fs/cgroup/memory.max": "9000\n", "sys/fs/cgroup/memory.current": "9500\n"}, 0),
        (
            {
                "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/abc\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "7000\n",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000\n",
                "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 500\n",
            },
            4500,
        ),
        ({"proc/self/limits": "Max address space   unlimited   unlimited   bytes\n"}, 1024_000),
        ({"proc/self/limits": "Max address space  5000  9000  bytes\n", "proc/self/status": "VmSize:\t 1 kB\n"}, 3976),
    ],
)
def test_available_memory_is_the_tightest_limit(tmp_path, files, due):
    for name, text in (files | {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:   1000 kB\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(tmp_path) == due


def test_a_system_without_proc_is_limited_by_its_physical_memory(tmp_path):
    assert available_bytes(tmp_path) >= available_bytes() > 0
