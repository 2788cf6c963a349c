"""Fits that version 0.1 pickled open whole, and agree with what that version made of them."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
from tests.storage.fixtures.make_fits import STAMP, figures

FIXTURES = Path(__file__).parent / "fixtures"
FILES = sorted(FIXTURES.glob("release-0.1*/*.pickle.xz"))
#: What a fit stores, as against what is computed again from its data.
STORED = ("params", "bse", "pvalues", "nobs", "llf", "aic", "covariance", "wald")

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels_agg.ModelWarning", "ignore:numpy.core")


def opened(path):
    if path.parent.name == "release-0.1" and pd.__version__ < "3":
        pytest.skip("pandas 2 does not read the pickles of pandas 3")
    return io.BytesIO(lzma.decompress(path.read_bytes()))


@pytest.fixture
def beside_the_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.utime(shutil.copy(FIXTURES / "release-0.1" / "rows.csv", tmp_path), ns=(STAMP, STAMP))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name.partition('.')[0]}")
def test_opens_whole(path, beside_the_rows):
    name = path.name.partition(".")[0]
    expected = json.loads(lzma.decompress((path.parent / "expected.json.xz").read_bytes()))[name]
    migrated = sma.load(opened(path), allow_pickle=True)
    # Saved again, it needs no pickle.
    found = figures(name, sma.load(io.BytesIO(resaved(migrated))) if name not in ("model", "summary") else migrated)
    summary, regrouped = found.pop("summary"), "brackets" in name or "composite" in name
    assert found.pop("names") == expected.pop("names")
    assert ("Fit the model again" in " ".join(summary.split())) == regrouped
    estimates = [line for line in expected.pop("summary").splitlines() if line.startswith(("x", "cut"))]
    assert set(estimates) <= set(summary.splitlines())
    # These kinds of data now refuse or answer by other rules.
    optional = {"score_test", "wald_test", "refitted"} if regrouped else set()
    assert expected.keys() - optional <= found.keys()
    for key in expected.keys() - optional:
        if name == "summary":
            assert_allclose(found[key], expected[key], rtol=0.02, atol=0.01, err_msg=key)
        elif key in STORED and name != "model":
            # A p-value far in the tail multiplies the rounding of its statistic by hundreds.
            assert_allclose(found[key], expected[key], rtol=1e-10 if key == "wald" else 1e-12, atol=1e-300, err_msg=key)
        elif regrouped:
            assert_allclose(found[key], expected[key], atol=0.01, err_msg=key)
        else:
            assert_allclose(found[key], expected[key], rtol=1e-6, atol=1e-9, err_msg=key)


def resaved(results):
    file = io.BytesIO()
    results.save(file)
    return file.getvalue()


def test_other_readers_say_how_to_open_it():
    path = FIXTURES / "release-0.1-pandas2" / "ologit.pickle.xz"
    for read in (sma.load, pickle.load):
        with pytest.raises(sma.UnsupportedError, match="allow_pickle=True"):
            read(opened(path))


def test_what_autofit_added_is_kept():
    steps = sma.load_pickle(opened(FIXTURES / "release-0.1" / "autofit.pickle.xz")).autofit_steps
    assert set(steps.index) == {"x", "z", "g"}
    assert np.isfinite(steps["pvalue"]).all()


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress, bz2.compress, lzma.compress])
def test_a_compressed_pickle_opens_if_it_is_trusted(pack):
    pickled = opened(next(path for path in FILES if path.parent.name != "release-0.1")).read()
    ours, plain = (sma.load(io.BytesIO(data), allow_pickle=True) for data in (pack(pickled), pickled))
    assert_allclose(ours.params, plain.params)
    with pytest.raises(ValueError, match="not a saved"):
        sma.load(io.BytesIO(pack(pickled)))
    with pytest.raises(ValueError, match="damaged"):
        sma.load(io.BytesIO(pack(pickled)[:200]), allow_pickle=True)
