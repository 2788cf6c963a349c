"""Requests that are too large are refused before anything large is allocated."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg import limits


@pytest.mark.parametrize(
    ("model", "options"),
    [(smaf.mnlogit, {}), (smaf.ologit, {"nonparallel": True}), (smaf.ologit, {"nonparallel": ["C(g)"]})],
)
def test_too_many_parameters_are_refused_before_the_matrix(model, options):
    rows = np.arange(100_000)
    frame = pd.DataFrame({"y": rows % 20, "g": rows % 1500})
    tracemalloc.start()
    try:
        with pytest.raises(sma.UnsupportedError, match="28,500 parameters"):
            model("y ~ C(g)", frame, **options)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/jobs/7",
            "sys/fs/cgroup/jobs/7/memory.max": "max",
            "sys/fs/cgroup/jobs/memory.max": "500000000",
            "sys/fs/cgroup/jobs/memory.stat": "anon 100000000",
        },
        {
            "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/abc",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "400000000",
        },
    ],
)
def test_a_containers_limit_counts(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    limits.check_memory(190e6, "This", "")
    with pytest.raises(sma.UnsupportedError, match=r"container or job has left, 0\.20 GB"):
        limits.check_memory(210e6, "This", "")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_ulimit_counts():
    program = """
import resource, numpy as np, pandas as pd, statsmodels_agg.formula as smaf
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 700_000_000,) * 2)
rows = np.arange(100_000)
smaf.ologit("y ~ C(g, Sum)", pd.DataFrame({"y": rows % 3, "g": rows % 1000}))
"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False, text=True).stderr
    assert "UnsupportedError: A design of 100,000 rows" in error and "ulimit" in error


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_every_limit_is_refused_under_caps_on_memory_and_time():
    program = Path(__file__).with_name("oversized.py")
    printed = subprocess.run([sys.executable, program], capture_output=True, check=True, text=True).stdout
    outcomes = [line.split("\t") for line in printed.splitlines()]
    assert len(outcomes) > 30
    assert [(name, outcome) for name, _, outcome in outcomes if outcome != "refused"] == []
