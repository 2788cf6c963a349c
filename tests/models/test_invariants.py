"""Properties that hold on rows for every family, on seeded random data and each CPU variant."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.discrete.discrete_model import Logit

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from statsmodels_agg.families.laws import LINKS
from tests import oracle

pytestmark = pytest.mark.usefixtures("cpu_variant")

FAMILIES = ["ologit", "mnlogit", "ovrlogit"]
MODELS = [
    *[(family, {}) for family in FAMILIES],
    ("ologit", {"nonparallel": ["x1"]}),
    ("ologit", {"nonparallel": True}),
    *[("ologit", {"link": link, "nonparallel": ["x0"], "scale": "x2"}) for link in LINKS],
]
each_model = pytest.mark.parametrize(("family", "options"), MODELS, ids=str)


def draw(seed, n=600, k=4):
    rng = np.random.default_rng(seed)
    data = simulate(n, 3, k, seed=seed)
    extra = {"w": rng.integers(0, 4, n), "o": rng.normal(0, 0.3, n), "c": rng.integers(40, size=n)}
    frame = data.frame.assign(**extra)
    frame[["x0", "x1", "x2"]] = frame[["x0", "x1", "x2"]].clip(-2, 2)
    return data.formula, frame


@each_model
def test_derivatives_match_the_oracle(family, options):
    formula, frame = draw(1, n=150)
    frame["x1"] += 30 * ("nonparallel" not in options)
    frame["w"] += 1
    model = getattr(smaf, family)(formula, frame, freq_weights="w", offset="o", **options)
    params = pd.Series(np.random.default_rng(2).normal(0, 0.03, model.nparams), model.exog_names)
    params[params.index.str.startswith("cut")] += [-1, 0, 1] if family == "ologit" else []
    settings = {"link": options.get("link", "logit"), "scale": ["x2"] * ("scale" in options)} if options else {}

    def by_row(point):
        return frame.w * oracle.row_loglikes(family, point, frame, ["x0", "x1", "x2"], 4, frame.o, **settings)

    scores = oracle.derivative(by_row, params, 1e-5)
    assert_allclose(model.loglikeobs(params), by_row(params), rtol=1e-10)
    assert_allclose(model.loglike(params), by_row(params).sum(), rtol=1e-11)
    assert_allclose(model.score_obs(params), scores, atol=1e-6)
    assert_allclose(model.score(params), scores.sum(axis=0), atol=1e-5)
    assert_allclose(model.hessian(params), oracle.derivative(model.score, params, 1e-5), rtol=1e-6, atol=1e-5)


@each_model
@pytest.mark.parametrize("cov_type", [None, "HC0", "HC1", "cluster", "survey"])
def test_weights_equal_repeated_rows_and_zero_weights_change_nothing(family, options, cov_type):
    formula, frame = draw(3)
    formula = formula.replace("x2", "standardize(x2)")
    settings = {"cov_type": cov_type, "cov_kwds": {"groups": "c"} if cov_type == "cluster" else None}
    weighted = getattr(smaf, family)(formula, frame, freq_weights="w", offset="o", **options).fit(**settings)
    repeated = getattr(smaf, family)(formula, frame.loc[frame.index.repeat(frame.w)], offset="o", **options).fit(
        **settings
    )
    for figure in (
        "params",
        "bse",
        "pvalues",
        "llf",
        "llnull",
        "aic",
        "bic",
        "prsquared",
        "nobs",
        "df_resid",
        "bsejac",
    ):
        assert_allclose(getattr(weighted, figure), getattr(repeated, figure), rtol=1e-6, atol=1e-9, err_msg=figure)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_two_levels_equal_logit(family, seed):
    formula, frame = draw(seed, k=2)
    ours = getattr(smaf, family)(formula, frame, offset="o").fit()
    theirs = Logit(frame.y, frame[["x0", "x1", "x2"]].assign(const=1.0), offset=frame.o).fit(disp=False)
    order, signs = ([0, 1, 2, 3], [1, 1, 1, -1]) if family == "ologit" else ([1, 2, 3, 0], 1)
    assert_allclose(ours.params.iloc[order] * signs, theirs.params, rtol=1e-8)
    assert_allclose(ours.bse.iloc[order], theirs.bse, rtol=1e-6)
    assert_allclose([ours.llf, ours.aic, ours.bic], [theirs.llf, theirs.aic, theirs.bic], rtol=1e-10)


@pytest.mark.parametrize(("family", "options"), MODELS[:5], ids=str)
@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e6), (-3e4, 2e9), (1e100, 0)])
def test_units_change_only_a_covariates_own_parameters_and_the_constants(family, options, factor, shift):
    formula, frame = draw(4)
    plain = getattr(smaf, family)(formula, frame, **options).fit()
    moved = getattr(smaf, family)(formula, frame.assign(x1=frame.x1 * factor + shift), **options).fit()
    slopes = plain.params.index.str.startswith("x")
    back = np.where(plain.params.index.str.startswith("x1"), factor, 1.0)
    assert_allclose((moved.params * back)[slopes], plain.params[slopes], rtol=1e-7)
    assert_allclose((moved.bse * np.abs(back))[slopes], plain.bse[slopes], rtol=1e-6)
    assert_allclose(moved.predict(), plain.predict(), atol=1e-8)
    assert_allclose(
        moved.wald_test("x0" if "x0" in plain.params else np.eye(len(back))[slopes]).statistic,
        plain.wald_test("x0" if "x0" in plain.params else np.eye(len(back))[slopes]).statistic,
        rtol=1e-6,
    )


@pytest.mark.parametrize("model", [sma.CumulativeLogit, sma.MultinomialLogit, sma.OneVsRestLogit])
def test_thread_count_changes_no_digit(model, monkeypatch):
    data = simulate(200_000, 4, 3, seed=5)
    x = data.x if model is sma.CumulativeLogit else np.column_stack([np.ones(len(data.x)), data.x])
    fits = []
    for threads in ("1", "3"):
        monkeypatch.setenv("STATSMODELS_AGG_THREADS", threads)
        fits.append(model(data.y, x).fit())
    assert_array_equal(fits[0].params, fits[1].params)
    assert_array_equal(fits[0].bse, fits[1].bse)
    assert np.abs(fits[0].model.score(fits[0].params) * fits[0].bse).max() < 1e-6
