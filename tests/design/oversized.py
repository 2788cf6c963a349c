"""Make a request past each size limit under caps on memory and time, and print how each one ends.

``python tests/design/oversized.py [ROWS]``. Each request runs in a process of its own, so that none can hide another.
"""

import os
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

BYTES, SECONDS = 1 << 30, 10

N = int(sys.argv[1]) if sys.argv[1:] else 100_000
rng = np.random.default_rng(0)
NAMES = [f"x{j}" for j in range(30)]
ALL = " + ".join(NAMES)
frame = pd.DataFrame(rng.standard_normal((30, N)).T, columns=NAMES).assign(id=np.arange(N), y=rng.integers(3, size=N))
for name, count in {"a": 1500, "b": 1500, "c": 300, "k": 900, "p": 8000, "q": 8000, "r": 8000}.items():
    frame[name] = rng.integers(count, size=N)
small = smaf.ologit("y ~ x0 + x1 + x2", frame).fit()
table = pd.DataFrame({"x": [0, 1, 2], "no": [9, 8, np.nan], "yes": [7, 8, 9]})
wide = np.broadcast_to(np.float32(1), (N, 7000))
grid = np.linspace(0, 1, 1000)

#: Each request, with some words of its refusal.
REQUESTS = {
    "continuous outcome": (lambda: smaf.ologit("x0 ~ x1", frame).fit(), "limit is 1,000"),
    "continuous outcome, arrays": (lambda: sma.MultinomialLogit(frame.x0, frame.x1).fit(), "limit is 1,000"),
    "continuous outcome, summary": (lambda: sma.histogram("x0 ~ x1", frame), "limit is 1,000"),
    "id as a factor": (lambda: smaf.ologit("y ~ C(id)", frame).fit(), "2,000"),
    "id as a factor, in the scale": (lambda: smaf.ologit("y ~ x0", frame, scale="C(id)").fit(), "2,000"),
    "id as a factor, with a contrast": (lambda: smaf.ologit("y ~ C(id, Poly)", frame).fit(), "2,000"),
    "id as a factor, summary": (lambda: sma.aggregate("y ~ C(id)", frame), "2,000"),
    "many equations": (lambda: smaf.mnlogit("k ~ C(c)", frame).fit(), "parameters"),
    "many binary models": (lambda: smaf.ovrlogit(f"k ~ {ALL}", frame).fit(), "parameters"),
    "many free slopes": (lambda: smaf.aclogit(f"k ~ {ALL}", frame, nonparallel=True).fit(), "parameters"),
    "many equations, arrays": (lambda: sma.MultinomialLogit(frame.k, frame[NAMES]).fit(), "parameters"),
    "many columns, arrays": (lambda: sma.CumulativeLogit(frame.y, wide).fit(), "parameters"),
    "many scale columns": (lambda: sma.CumulativeLogit(frame.y, frame.x0, scale=wide).fit(), "parameters"),
    "a power of terms": (lambda: smaf.ologit(f"y ~ ({ALL})**6", frame).fit(), "parameters"),
    "a product of terms": (lambda: smaf.ologit("y ~ " + " * ".join(NAMES), frame).fit(), "parameters"),
    "a long spline": (lambda: smaf.ologit("y ~ bs(x0, df=20000)", frame).fit(), "limit"),
    "a long natural spline": (lambda: smaf.ologit("y ~ cr(x0, df=20000)", frame).fit(), "limit"),
    "a spline too large to hold": (lambda: smaf.ologit("y ~ bs(x0, 4000)", frame).fit(), "ulimit"),
    "two crossed factors": (lambda: smaf.ologit("y ~ C(a) * C(b)", frame).fit(), "limit"),
    "three crossed factors": (lambda: smaf.ologit("y ~ C(a):C(b):C(c)", frame).fit(), "limit"),
    "a factor times numbers": (lambda: smaf.ologit(f"y ~ C(a) * ({ALL})", frame).fit(), "parameters"),
    "a dense design": (lambda: smaf.ologit("y ~ C(a, Sum)", frame).fit(), "ulimit"),
    "a copy of a matrix": (lambda: sma.CumulativeLogit(frame.y, np.broadcast_to(1, (N, 5000))).fit(), "ulimit"),
    "brackets, many columns": (lambda: smaf.intreg("binned(x0, x0 + 1) ~ C(a) * C(c)", frame).fit(), "limit"),
    "panel, many columns": (lambda: smaf.feologit("y ~ C(a) * C(c)", frame, groups="p").fit(), "limit"),
    "absorbed, dense design": (lambda: smaf.ologit("y ~ C(a, Sum) | c", frame).fit(), "ulimit"),
    "crossed random effects": (lambda: smaf.ologit("y ~ x0 + (1 | p) + (1 | q) + (1 | r)", frame).fit(), "6,000"),
    "quadrature points": (lambda: smaf.ologit("y ~ x0 + (1 | p)", frame, quadrature=10**6).fit(), "300"),
    "quadrature nodes": (lambda: smaf.ologit("y ~ x0 + (x0 + x1 | c)", frame, quadrature=200).fit(), "20,000"),
    "suppressed count": (lambda: smaf.ologit("counts(no, yes, suppressed=(1, 1000000000)) ~ x", table).fit(), "100"),
    "bins": (lambda: sma.histogram("y ~ x0", frame, bins=10**10), "1,000,000"),
    "binned variables": (
        lambda: smaf.ologit(f"y ~ {ALL}", sma.histogram(f"y ~ {ALL}", frame[:5000], bins=3), within="uniform").fit(),
        "24",
    ),
    "counts in margins": (lambda: sma.marginal_histograms(f"y ~ {ALL}", frame, order=2, bins=1000), "400,000"),
    "columns of margins": (lambda: sma.marginal_histograms("y ~ C(a)", frame), "400"),
    "columns of cells": (lambda: sma.aggregate("y ~ C(a)", frame), "256"),
    "levels of cells": (lambda: sma.aggregate("k ~ x0 + x1", frame, family="multinomial"), "at most"),
    "a grid of margins": (lambda: small.margins(at={"x0": grid, "x1": grid, "x2": grid}), "10,000"),
    "groups of margins": (lambda: small.margins(by="id"), "2,000"),
    "groups in a test of fit": (lambda: small.test_goodness_of_fit(groups=N // 5), "1,000"),
    "a path of penalties": (lambda: small.model.regularization_path(n_alphas=10**10), "ulimit"),
}


def attempt(request, words):
    used = int(Path("/proc/self/statm").read_text("utf-8").split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS,) * 2)
    try:
        request()
    except Exception as error:
        refused = isinstance(error, ValueError | sma.UnsupportedError) and words in str(error)
        return "refused" if refused else repr(error)[:200]
    return "accepted"


warnings.simplefilter("ignore")
for name, (request, words) in REQUESTS.items():
    if not os.fork():
        outcome = attempt(request, words)
        print(name, f"{time.process_time():.2f}", outcome, sep="\t", flush=True)
        os._exit(0)
    if os.wait()[1]:
        print(name, SECONDS, "killed", sep="\t", flush=True)
