"""The reference results and outside data in ../shared. Without them their tests skip, except in CI."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg.formula as smaf

SHARED = Path(__file__).resolve().parents[2] / "shared"
REFERENCE = SHARED / "reference"

if os.environ.get("CI") and not REFERENCE.is_dir():
    raise RuntimeError(f"CI needs the reference results in {REFERENCE}.")

needs_shared = pytest.mark.skipif(not REFERENCE.is_dir(), reason="needs the reference data in ../shared")

CASES = {path.stem: json.loads(path.read_text()) for path in sorted(REFERENCE.glob("cases/*.json"))}


def read(name):
    """Read a table such as "wine.csv", or skip the test."""
    if not REFERENCE.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return pd.read_csv(REFERENCE / "data" / Path(name).name)


def case_model(case):
    """Return our model for one of R's cases, its frame and the options of `fit`."""
    frame, options = read(case["data"]), case["options"]
    keywords = {key: options[key] for key in ("offset", "freq_weights", "sampling_weights") if options.get(key)}
    if case["model"] == "binomial":
        frame[case["response"]] = frame[case["response"]].isin(options["event"]).astype(int)
    else:
        keywords["levels"] = case["levels"]
    if case["model"] == "ordinal":
        keywords |= {key: options[key] for key in ("link", "nonparallel", "scale") if options.get(key)}
    build = {"ordinal": smaf.ologit, "multinomial": smaf.mnlogit}.get(case["model"], smaf.ovrlogit)
    cov_kwds = {
        ours: options[theirs] for ours, theirs in (("groups", "cluster"), ("strata", "strata")) if options.get(theirs)
    }
    if options.get("cov_type") == "cluster" and options.get("small_sample_factor") in (None, 1):
        cov_kwds["use_correction"] = False
    return (
        build(case["formula"], frame, eval_env={"np": np}, **keywords),
        frame,
        {"cov_type": options.get("cov_type"), "cov_kwds": cov_kwds},
    )


def case_name(case, path):
    """Return our name for a path into a case's `params`."""
    block, first, *rest = path
    if block == "coefficients":
        return f"{first}[1]" if case["model"] == "binomial" else first
    return {"thresholds": f"cut[{first}]", "scale": f"scale[{first}]"}.get(block) or f"{first}[{rest[0]}]"


def case_series(case, key):
    """Return a case's `params` or `se` under our names."""
    values = {}
    for block, entries in case[key].items():
        for first, entry in (entries or {}).items():
            for rest, value in entry.items() if isinstance(entry, dict) else [(None, entry)]:
                values[case_name(case, (block, first, rest))] = value
    return pd.Series(values)


def calls(folder):
    """Return a folder's "call and result" cases, to parametrize a test with."""
    paths = sorted((REFERENCE / folder).glob("*.json"))
    return [pytest.param(json.loads(path.read_text()), id=path.stem) for path in paths]


def run_call(case, frame=None):
    """Make a case's call, on its own data unless others are given."""
    frame = read(case["data"]) if frame is None else frame
    model = getattr(smaf, case["function"])(case["formula"], frame, eval_env={"np": np}, **case["options"])
    return model.fit(**case["fit"])


def check_call(case, results=None):
    """Compare results, by default those of `run_call`, with the case's own, and return them."""
    results, tolerance = run_call(case) if results is None else results, case["tolerance"]
    params, bse = pd.Series(case["params"], dtype=float), pd.Series(case["bse"], dtype=float).dropna()
    gaps = (results.params[params.index] - params).abs() / bse.reindex(params.index).fillna(1.0)
    assert (gaps <= tolerance).all(), gaps[~(gaps <= tolerance)]
    np.testing.assert_allclose(results.bse[bse.index], bse, rtol=tolerance)
    if case["llf"] is not None:
        assert abs(results.llf - case["llf"]) <= tolerance, (results.llf, case["llf"])
    return results
