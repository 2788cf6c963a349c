"""The solver finds a maximum when there is one, and says why when there is none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from statsmodels_agg.families.laws import LINKS


def is_stationary(res):
    mean_weight = res.facts.level_totals.sum() / res.nobs
    return res.converged and np.abs(res.model.score(res.params) * res.bse).max() < 1e-5 * mean_weight


def separable(x, y):
    """Decide by linear programming whether some direction improves every row of a cumulative model."""
    cuts = np.eye(y.max() + 1)[:, :-1]
    margins = np.vstack([np.c_[-x, cuts[y]][y < y.max()], np.c_[x, -cuts[y - 1]][y > 0]])
    solution = optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    return -solution.fun > 1e-7


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_is_reported_exactly_when_it_exists(link):
    verdicts = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        n = rng.integers(8, 30)
        x = np.c_[rng.normal(size=n), rng.integers(-2, 3, n), np.arange(n) < rng.integers(1, 5)]
        y = np.unique(np.digitize(rng.logistic(x @ [2, 1, 1]), [-1, 1]), return_inverse=True)[1]
        verdicts.append(separable(x, y))
        if verdicts[-1]:
            with pytest.raises(sma.SeparationError):
                sma.CumulativeLogit(y, x, link=link).fit()
        elif sma.CumulativeLogit(y, x).fit().bse.max() < 1e3:  # beyond this, thin tails are flat to rounding
            assert is_stationary(sma.CumulativeLogit(y, x, link=link).fit())
    assert 30 < sum(verdicts) < 120


@pytest.mark.parametrize("link", LINKS)
def test_one_separated_row_among_many(link):
    data = simulate(100_000, 3, 4, seed=2)
    data.frame["rare"] = 0.0
    data.frame.loc[np.flatnonzero(data.y == 3)[0], "rare"] = 1.0
    with pytest.raises(sma.SeparationError) as caught:
        smaf.ologit(data.formula + " + rare", data.frame, link=link).fit()
    assert caught.value.parameters == ("rare",)
    data.frame.loc[np.flatnonzero(data.y == 1)[0], "rare"] = 1.0
    assert is_stationary(smaf.ologit(data.formula + " + rare", data.frame, link=link).fit())


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    "hardship", ["strong effects", "outliers", "near collinearity", "huge weights", "tiny weights"]
)
def test_hard_but_regular_problems_converge(link, hardship):
    rng, n = np.random.default_rng(3), 3000
    x = rng.normal(size=(n, 2))
    y = np.digitize(rng.logistic(x @ [40, -25] if hardship == "strong effects" else x @ [1, -1]), [-1, 0, 2])
    if hardship == "outliers":
        x[np.flatnonzero(y == 3)[0], 0] = 1e6
    if hardship == "near collinearity":
        x[:, 1] = x[:, 0] + 1e-4 * x[:, 1]
    weights = np.full(n, {"huge weights": 1e9, "tiny weights": 1e-9}.get(hardship, 1.0))
    assert is_stationary(sma.CumulativeLogit(y, x, link=link, sampling_weights=weights).fit())


@pytest.mark.parametrize("start", [[0, 2, 1], [50, -100, 100], [-1e4, 0, 1], [1e3, 1e3, 1.1e3]])
def test_any_start_reaches_the_maximum(start, twelve):
    assert_allclose(smaf.ologit("y ~ x", twelve).fit(start_params=start).params["x"], 0.4079255, atol=1e-7)


def test_a_start_far_along_a_separating_direction_is_not_taken_for_a_maximum(twelve):
    model = smaf.ologit("y ~ x + last", twelve.assign(last=(twelve.x == 12) * 1))
    for size in (30, 100, 1000):
        with pytest.raises(sma.SeparationError, match="last"):
            model.fit(start_params=[0.35, size, 1.5, 3.5])


@pytest.mark.parametrize("method", ["bfgs", "lbfgs", "nm", "powell", "cg", "ncg"])
def test_other_optimisers_agree_whatever_the_units(method, twelve):
    res = smaf.ologit("y ~ x", twelve.assign(x=twelve.x * 1e-6)).fit(method=method)
    assert_allclose(res.params["x"], 0.4079255e6, rtol=1e-6)
    assert res.mle_retvals["converged"]


@pytest.mark.parametrize("method", ["newton", "bfgs"])
def test_an_unfinished_fit_says_so(method, twelve):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        res = smaf.ologit("y ~ x", twelve).fit(method=method, maxiter=1)
    assert not res.mle_retvals["converged"]
    with pytest.raises(sma.EstimationError, match="did not converge"):
        res.wald_test("x = 0")


def test_hundreds_of_levels():
    data = simulate(30_000, 3, 400, seed=4)
    res = smaf.ologit(data.formula, data.frame).fit()
    assert is_stationary(res)
    assert (np.abs(res.params.iloc[:3] - data.slopes) < 4 * res.bse.iloc[:3]).all()
    assert (np.diff(res.params.iloc[3:]) > 0).all()


def test_scale_effect_that_the_data_cannot_identify():
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"y": rng.integers(2, size=400), "d": rng.integers(2, size=400)})
    with pytest.raises(sma.EstimationError, match=r"scale\[d\]"):
        smaf.ologit("y ~ d", frame, scale="d").fit()


@pytest.mark.parametrize("family", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit], ids=["ol", "mn", "ovr"])
@pytest.mark.parametrize("level", [-40, 1000])
def test_the_level_of_an_offset_moves_only_the_constants(family, level):
    frame = simulate(300, 2, 3).frame
    plain, moved = (family("y ~ x0", frame, offset=frame.x1 + shift).fit() for shift in (0, level))
    assert_allclose([*moved.bse, moved.llf, moved.llnull], [*plain.bse, plain.llf, plain.llnull], rtol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_scale_covariate_far_from_zero(link):
    frame = simulate(600, 2, 3).frame.eval("year = 2000 + 3 * x1")
    centred, raw = (smaf.ologit("y ~ x0", frame, scale=z, link=link).fit() for z in ("I(year - 2000)", "year"))
    assert_allclose([raw.params.iloc[1], raw.bse.iloc[1]], [centred.params.iloc[1], centred.bse.iloc[1]], rtol=1e-4)
    assert_allclose(raw.predict(), centred.predict(), atol=1e-8)
    for method in ("lr", "score"):
        assert_allclose(*(res.test_proportional_odds(method).statistic for res in (raw, centred)), rtol=0.02)
    with pytest.raises(sma.EstimationError, match="year.*lies too far from zero"):
        smaf.ologit("y ~ x0", frame.eval("year = year + 1e6"), scale="year", link=link).fit()


@pytest.mark.parametrize("family", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit], ids=["ol", "mn", "ovr"])
@pytest.mark.parametrize("seed", range(6))
def test_a_rare_group_with_every_level_is_not_taken_for_separation(family, seed):
    frame = simulate(100_000, 2, 4, seed=seed).frame
    others = np.random.default_rng(seed).choice(list("bcd"), len(frame))
    frame["g"] = np.where(frame.groupby("y").cumcount() < 3 + 3 * frame.y, "a", others)
    assert is_stationary(family("y ~ x0 + x1 + g", frame).fit())


def rare_events(seed, n_levels):
    """Events at a rate of 0.1% to 5%, and a dummy for a few rows at high risk."""
    rng = np.random.default_rng(seed)
    n, size = rng.choice([20_000, 60_000]), rng.choice([6, 20, 60])
    x = rng.normal(size=n)
    risk = np.where(np.arange(n) < size, rng.uniform(0.2, 0.9), special.expit(x - rng.uniform(3, 7)))
    y = (rng.random(n) < risk) * rng.integers(1, n_levels, size=n)
    y[:n_levels] = range(n_levels)
    return pd.DataFrame({"y": y, "x": x, "g": np.arange(n) < size}, dtype=float).sample(frac=1, random_state=seed)


@pytest.mark.parametrize("seed", range(12))
def test_a_high_risk_group_among_rare_events_matches_a_plain_fitter(seed):
    frame = rare_events(seed, 2)
    x, y = np.c_[np.ones(len(frame)), frame[["x", "g"]]], frame.y.to_numpy()
    plain = optimize.minimize(
        lambda b: -special.log_expit((2 * y - 1) * (x @ b)).sum(),
        np.zeros(3),
        jac=lambda b: (special.expit(x @ b) - y) @ x,
        hess=lambda b: x.T * (special.expit(x @ b) * special.expit(-x @ b)) @ x,
        method="trust-exact",
    )
    assert_allclose(smaf.ologit("y ~ x + g", frame).fit().params.iloc[:2], plain.x[1:], atol=1e-4)
    for family in (smaf.mnlogit, smaf.ovrlogit):
        assert_allclose(family("y ~ x + g", frame).fit().params, plain.x, atol=1e-4)


@pytest.mark.parametrize("family", ["ologit", "mnlogit", "ovrlogit"])
@pytest.mark.parametrize("seed", range(5))
def test_a_high_risk_group_fits_from_rows_and_from_a_summary(family, seed):
    frame, build = rare_events(seed, 3), getattr(smaf, family)
    exact = build("y ~ x + g", frame).fit()
    assert is_stationary(exact)
    summary = sma.aggregate("y ~ x + g", frame, family=exact.family.key)
    assert (abs(build("y ~ x + g", summary).fit().params - exact.params) < 0.25 * exact.bse).all()


def test_complete_separation_of_a_small_multinomial_is_never_taken_for_convergence():
    # The listed seeds reach rounding error before their Hessians settle.
    for seed in [271, 408, 728, 761, 1262, 1779, 2227, 3736, 3907, *range(200)]:
        rng = np.random.default_rng(seed)
        n, p, k = rng.integers(15, 100), rng.integers(1, 5), rng.integers(3, 6)
        x = np.c_[np.ones(n), rng.normal(size=(n, p))]
        if np.ptp(y := (x @ rng.normal(size=(p + 1, k))).argmax(axis=1)):
            with pytest.raises(sma.SeparationError):
                sma.MultinomialLogit(y, x).fit()


@pytest.mark.parametrize(("n", "far"), [(40, 30), (300, 1e3), (3000, 1e5), (100_000, 1e8)])
@pytest.mark.parametrize("seed", range(4))
def test_cauchit_finds_the_maximum_that_writes_off_a_gross_outlier(n, far, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    y = np.digitize(x @ [2, -1] + rng.standard_cauchy(n), [-1, 1])
    x[np.flatnonzero(y == 0)[0], 0] = far
    model = sma.CumulativeLogit(y, x, link="cauchit")
    best = max(model.fit(start_params=start).llf for start in ([2, -1, -1, 1], [0, 0, -1, 1]))
    assert model.fit().llf > best - 1e-6
