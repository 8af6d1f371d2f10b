"""The default number of threads in a container on 64 cores. Its /proc and /sys are files in a temporary folder."""

import os
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import softdraw
from softdraw._base.threads import blas_threads, thread_count


@pytest.fixture
def container(tmp_path, monkeypatch):
    plain_read = Path.read_text

    def read(path, *arguments, **keywords):
        if path.is_relative_to("/proc") or path.is_relative_to("/sys"):
            path = tmp_path / path.relative_to("/")
        return plain_read(path, *arguments, **keywords)

    def enter(membership, files):
        tree = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in tree.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(Path, "read_text", read)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    return enter


def version_1(quota, folder="cpu"):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "due"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "125000 50000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "200000"}, 64),
        ("0::/", {"cpu.max": "200000 0"}, 64),
        ("0::/pod/job", {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "400000 100000"}, 4),
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/other/cpu.max": "100000 100000"}, 64),
        ("4:cpu,cpuacct:/docker/abc\n0::/", version_1(200_000), 2),
        ("4:cpu,cpuacct:/docker/abc", version_1(-1) | version_1(300_000, "cpu/docker/abc"), 3),
        ("4:cpu,cpuacct:/", version_1(-1), 64),
        ("5:cpuset:/other\n4:cpu:/", version_1(100_000, "cpu/other"), 64),
        ("", {}, 64),
    ],
)
def test_the_default_is_the_tightest_quota_rounded_up(container, membership, files, due):
    container(membership, files)
    assert (thread_count(None), thread_count(100)) == (due, 100)


def test_a_model_and_its_matrix_products_keep_to_the_quota(container):
    container("0::/", {"cpu.max": "200000 100000"})
    threads = softdraw.LogLinear(np.eye(3), seed=0)._threads
    blas = ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=4), blas_threads(threads):
        # SciPy may load a second BLAS after softdraw has listed NumPy's.
        assert (threads, min(library["num_threads"] for library in blas.info())) == (2, 2)
