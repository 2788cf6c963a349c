"""Every unpenalised fit by R."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.shared import CASES, case_model, case_name, case_series, needs_shared

pytestmark = needs_shared

UNPENALISED = [name for name, case in CASES.items() if not case["options"].get("l1_lambda")]


def fit_case(case):
    model, frame, options = case_model(case)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        res = model.fit(**options)
    crosses = bool((case["tests"] or {}).get("rows_with_negative_probability"))
    assert ["curves cross" in str(warning.message) for warning in caught] == [True] * crosses
    return res, frame


@pytest.mark.parametrize("name", UNPENALISED)
def test_fit_matches_r(name):
    case = CASES[name]
    res, frame = fit_case(case)
    params = case_series(case, "params")
    assert set(res.params.index) == set(params.index)
    assert_allclose(res.params[params.index], params, rtol=1e-6, atol=1e-6)
    se = case_series(case, "se")
    assert_allclose(res.bse[se.index], se, rtol=1e-5)
    assert res.nobs == case["nobs"]
    assert_allclose(res.llf, case["loglik"], rtol=1e-9)
    if case["vcov"]:
        names = [case_name(case, path) for path in case["vcov"]["names"]]
        scale = np.outer(se[names], se[names])
        assert_allclose(res.cov_params().loc[names, names] / scale, case["vcov"]["matrix"] / scale, atol=1e-5)
    rows = frame.iloc[case["predictions"]["rows"]]
    which = "binary" if case["model"] == "ovr" else "prob"
    assert_allclose(res.predict(rows, which=which), case["predictions"]["probs"], atol=1e-6)
