"""Adjacent-category and continuation-ratio models, structured cuts and bias reduction."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import distance, simulate
from tests import oracle, shared
from tests.kinds.sources.conftest import chunked  # noqa: F401


@pytest.mark.parametrize("case", shared.calls("families"))
def test_reference_cases(case):
    results, extras = shared.check_call(case), case["extras"]
    if "cuts" in extras:
        assert results.params.size == extras["n_params"]
        assert_allclose(results.cuts["estimate"], pd.Series(extras["cuts"])[results.cuts.index], atol=1e-6)
        assert_allclose(results.cuts["std_err"], pd.Series(extras["cuts_bse"])[results.cuts.index], rtol=1e-6)


@pytest.fixture(scope="module")
def frame():
    frame = simulate(1500, 2, 5, seed=3).frame
    return frame.assign(w=np.arange(len(frame)) % 3, g=np.arange(len(frame)) % 4 == 0)


def separated(n, k, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    return frame.assign(y=pd.qcut(frame.x, k, labels=False))


def test_free_adjacent_categories_are_the_multinomial(frame):
    adjacent, nominal = (
        smaf.aclogit("y ~ x0 + x1", frame, nonparallel=True).fit(),
        smaf.mnlogit("y ~ x0 + x1", frame).fit(),
    )
    assert_allclose(adjacent.slopes.cumsum(axis=1), nominal.slopes.iloc[1:], atol=1e-8)
    assert_allclose(adjacent.get_margeff().margeff_se, nominal.get_margeff().margeff_se, rtol=1e-6)


def test_continuation_ratios_under_cloglog_are_the_cumulative_model(frame):
    steps, cumulative = (make("y ~ x0 + x1", frame, link="cloglog").fit() for make in (smaf.crlogit, smaf.ologit))
    assert_allclose(steps.predict(), cumulative.predict(), atol=1e-9)
    for which in ("prob", "cumprob"):
        ours, theirs = (fit.get_prediction(frame[:9], which=which).se for fit in (steps, cumulative))
        assert_allclose(ours, theirs, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("make", [smaf.aclogit, smaf.crlogit])
def test_parallel_slopes_are_tested_against_the_free_model(frame, make):
    parallel, free = (make("y ~ x0 + x1", frame, nonparallel=flag).fit() for flag in (False, True))
    assert parallel.test_proportional_odds("lr").statistic == pytest.approx(2 * (free.llf - parallel.llf))
    assert "parallel slopes" in str(parallel.summary())
    assert parallel.model.title in sma.summary_table([parallel, free]).as_text()
    with pytest.raises(sma.UnsupportedError):
        parallel.test_proportional_odds("brant")


@pytest.mark.parametrize("cuts", ["equidistant", "symmetric"])
def test_structured_cuts_have_their_own_null_model(frame, cuts):
    fit, null, flexible = (
        smaf.ologit(f"y ~ {right}", frame, cuts=spacing).fit()
        for right, spacing in [("x0", cuts), ("1", cuts), ("x0", "flexible")]
    )
    assert (fit.llnull, fit.df_model) == (pytest.approx(null.llf), 1)
    assert flexible.compare_lr_test(fit)[2] == {"equidistant": 2, "symmetric": 1}[cuts]
    with pytest.raises(sma.UnsupportedError, match="flexible cuts"):
        smaf.ologit("y ~ x0", frame, cuts=cuts, nonparallel=True)
    with pytest.raises(sma.UnsupportedError, match="not nested"):
        smaf.ologit("y ~ x0 + x1 + g + w", frame, cuts=cuts).fit().compare_lr_test(flexible)


@pytest.mark.parametrize(
    ("cuts", "harmless", "changing"),
    [
        ("equidistant", [0, 1, 2, 3, 4, 5], [0, 1, 1.5, 2, 3, 4]),
        ("symmetric", [-1, 0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5]),
    ],
)
def test_structured_cuts_drop_an_empty_level_only_if_the_constraint_stays(frame, cuts, harmless, changing):
    with pytest.warns(sma.ModelWarning, match="no rows"):
        fit = smaf.ologit("y ~ x0", frame, cuts=cuts, levels=harmless).fit()
    assert fit.llf == pytest.approx(smaf.ologit("y ~ x0", frame, cuts=cuts).fit().llf)
    with warnings.catch_warnings(), pytest.raises(sma.UnsupportedError, match="5 of 'y' has no rows"):
        warnings.simplefilter("ignore", sma.ModelWarning)
        smaf.ologit("y ~ x0", frame, cuts=cuts, levels=changing)


REDUCED = [
    ("ologit", {"link": "cloglog"}),
    ("ologit", {"link": "probit", "scale": "z"}),
    ("ologit", {"cuts": "equidistant"}),
    ("aclogit", {}),
    ("crlogit", {"link": "cauchit", "nonparallel": ["z"]}),
    ("mnlogit", {}),
]


@pytest.mark.parametrize(("family", "options"), REDUCED, ids=str)
def test_bias_reduction_solves_firths_general_equation(family, options):
    data = separated(50, 4).assign(x=lambda frame: frame.x + 2 * np.sin(np.arange(50)) + 20 * ("scale" not in options))
    fit = getattr(smaf, family)("y ~ x + z", data, **options).fit(bias_reduction=True)
    settings = {key: ["z"] if key == "scale" else value for key, value in options.items() if key != "nonparallel"}
    every = pd.concat([data.assign(y=k) for k in range(4)]).to_records()

    def logs(point):
        return oracle.row_loglikes(
            family, dict(zip(fit.params.index, point, strict=True)), every, ["x", "z"], 4, **settings
        )

    point = fit.params.to_numpy()
    shares, scores = np.exp(logs(point)), oracle.derivative(logs, point, 2e-4)
    hessians = oracle.derivative(lambda at: oracle.derivative(logs, at, 2e-4), point, 2e-4)
    variance = np.linalg.inv(scores.T * shares @ scores)
    traces = np.einsum("ij,nij->n", variance, hessians + scores[:, :, None] * scores[:, None])
    step = variance @ (fit.model.score(point) + (shares * traces) @ scores / 2)
    assert np.abs(step / fit.bse).max() < 1e-3
    assert_allclose(fit.bse, np.sqrt(variance.diagonal()), rtol=1e-4)


@pytest.mark.parametrize("family", ["ologit", "aclogit", "crlogit", "mnlogit", "ovrlogit"])
@pytest.mark.parametrize("n", [30, 2000])
def test_separation_points_to_bias_reduction_which_is_finite(family, n):
    model = getattr(smaf, family)("y ~ x + z", separated(n, 3))
    with pytest.raises(sma.SeparationError, match="bias_reduction=True"):
        model.fit()
    fit = model.fit(bias_reduction=True)
    assert fit.converged
    assert np.isfinite([fit.params, fit.bse]).all()


def test_a_two_by_two_table_gains_a_half_in_each_cell():
    table = pd.DataFrame({"x": [0, 0, 1], "y": [0, 1, 1], "n": [30, 10, 200]})
    model = smaf.ologit("y ~ x", table, freq_weights="n")
    fit, robust = model.fit(bias_reduction=True), model.fit(bias_reduction=True, cov_type="HC0")
    assert fit.params["x"] == pytest.approx(np.log(200.5 / 0.5 * 30.5 / 10.5))
    assert robust.bse["x"] == pytest.approx(fit.bse["x"], rel=0.02)


def test_one_vs_rest_reduces_each_binary_logit(frame):
    fit = smaf.ovrlogit("y ~ x0 + g", frame[:80]).fit(bias_reduction=True, cov_type="nonrobust")
    binary = smaf.ovrlogit("y ~ x0 + g", frame[:80].assign(y=1 * (frame.y == 3))).fit(bias_reduction=True)
    assert_allclose(fit.params.iloc[9:12], binary.params, rtol=1e-6)
    assert_allclose(fit.bse.iloc[9:12], binary.bse, rtol=1e-6)


def test_a_middle_level_absent_from_a_group_gives_touching_curves():
    table = pd.DataFrame({"x": [0, 0, 0, 1, 1], "y": [0, 1, 2, 0, 2], "n": [9, 8, 7, 4, 12]})
    with pytest.warns(sma.ModelWarning, match="curves meet"):
        fit = smaf.ologit("y ~ x", table, freq_weights="n", nonparallel=True).fit(bias_reduction=True)
    assert_allclose(fit.predict({"x": [1]}), [[4.5 / 17, 0, 12.5 / 17]], atol=1e-5)


@pytest.mark.usefixtures("chunked")
def test_bias_reduction_serves_weights_and_files_alike(frame, tmp_path):
    def fit(data, **options):
        return smaf.crlogit("y ~ x0 + g", data, **options).fit(bias_reduction=True)

    frame.to_csv(tmp_path / "rows.csv")
    repeated = fit(frame.loc[frame.index.repeat(frame.w)])
    for weighted in (fit(frame, freq_weights="w"), fit(tmp_path / "rows.csv", freq_weights="w")):
        assert distance(weighted, repeated) < 1e-6
        assert_allclose(weighted.bse, repeated.bse, rtol=1e-6)
    small, large = (fit(frame, sampling_weights=unit * (frame.w + 1.0)) for unit in (1e-3, 1e4))
    assert distance(small, large) < 1e-6
    assert_allclose(small.bse, large.bse, rtol=1e-6)


def test_a_bias_reduced_fit_is_never_taken_for_a_maximum(frame):
    fit = smaf.ologit("y ~ x + z", separated(40, 3)).fit(bias_reduction=True)
    assert np.isfinite(fit.bootstrap(5, seed=0)[2]).all(axis=None)
    for results in (fit, pickle.loads(pickle.dumps(fit))):
        assert "Bias-reduced" in str(results.summary())
        assert_allclose(results.bse, fit.bse)
        with pytest.raises(sma.UnsupportedError, match="Wald"):
            results.conf_int(method="profile")
    with pytest.raises(sma.UnsupportedError, match="exact rows"):
        smaf.ologit("y ~ x0", sma.histogram("y ~ x0", frame)).fit(bias_reduction=True)
