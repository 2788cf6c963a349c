"""Penalised fits against glmnet, and against the conditions that define a minimum."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special
from statsmodels.datasets import anes96
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from tests.shared import CASES, case_model, case_series

ANES = anes96.load_pandas().data
FORMULA = "PID ~ age + educ + selfLR + TVnews + income"
MODELS = {
    "ordered": (smaf.ologit, {}),
    "cauchit": (smaf.ologit, {"link": "cauchit"}),
    "scale": (smaf.ologit, {"scale": "educ + age", "link": "probit"}),
    "partial": (smaf.ologit, {"nonparallel": ["educ"]}),
    "multinomial": (smaf.mnlogit, {}),
    "one-vs-rest": (smaf.ovrlogit, {}),
}


def anes_model(name, frame=ANES, **options):
    build, settings = MODELS[name]
    return build(FORMULA, frame, **settings, **options)


def violation(fit, weights=None):
    """Return the largest breach of the minimum's conditions, from the model's own score, per unit of spread."""
    model, params = fit.model, fit.params
    total = model.facts.level_totals.sum()
    if model.family.key == "multinomial":
        table = fit.slopes.to_numpy().T
        score = model.score((table[1:] - table[0]).ravel()).reshape(len(table) - 1, -1)
        pull = np.vstack([-score.sum(axis=0), score]).ravel() / total
    else:
        pull = model.score(params) / total
    free = params.index.str.match(r"cut\[|Intercept|const")
    size = fit.alpha * np.where(free, 0.0, 1.0 if weights is None else weights)
    pull = pull - size * (1 - fit.L1_wt) * params
    gap = np.where(params == 0, np.abs(pull) - size * fit.L1_wt, np.abs(pull - size * fit.L1_wt * np.sign(params)))
    return gap.max()


@pytest.mark.parametrize("name", [name for name in CASES if "lasso" in name])
def test_matches_glmnet(name):
    case = CASES[name]
    model, frame, _ = case_model(case)
    fit = model.fit_regularized(alpha=case["options"]["l1_lambda"])
    expected = case_series(case, "params")
    assert fit.objective == pytest.approx(case["objective"], abs=1e-12)
    np.testing.assert_allclose(fit.params[expected.index], expected, atol=1e-7)
    assert list(fit.params[expected.index] == 0) == list(expected == 0)
    predicted = fit.predict(frame.iloc[case["predictions"]["rows"]])
    np.testing.assert_allclose(predicted, case["predictions"]["probs"], atol=1e-8)


@pytest.mark.parametrize("L1_wt", [1.0, 0.4, 0.0])
@pytest.mark.parametrize("name", MODELS)
def test_reaches_the_minimum(name, L1_wt):
    fit = anes_model(name).fit_regularized(alpha=0.02, L1_wt=L1_wt)
    assert fit.converged
    assert violation(fit) < 1e-7
    assert fit.llf == pytest.approx(np.log(binary_or_own_probabilities(fit)).sum())


def binary_or_own_probabilities(fit):
    own = np.eye(7, dtype=bool)[ANES["PID"].astype(int)]
    if fit.family.key != "ovr":
        return fit.predict(ANES).to_numpy()[own]
    binary = fit.predict(ANES, which="binary").to_numpy()
    return np.where(own, binary, 1 - binary)


def test_kernel_variants_agree(cpu_variant):
    assert violation(anes_model("multinomial").fit_regularized(alpha=0.01)) < 1e-7


@pytest.mark.parametrize("name", ["ordered", "scale", "multinomial", "one-vs-rest"])
def test_no_penalty_is_the_ordinary_fit_and_a_large_one_the_null(name):
    model = anes_model(name)
    ordinary = model.fit()
    for alpha in (0, 1e-12):
        np.testing.assert_allclose(model.fit_regularized(alpha=alpha).predict(), ordinary.predict(), atol=1e-7)
    null = model.fit_regularized(alpha=1e6)
    assert null.n_nonzero == 0
    assert null.llf == pytest.approx(ordinary.llnull)


def test_the_multinomial_treats_its_levels_alike():
    fits = [
        smaf.mnlogit(FORMULA, ANES, levels=levels).fit_regularized(alpha=0.02, L1_wt=0.5)
        for levels in (range(7), [3, 1, 6, 0, 2, 5, 4])
    ]
    assert fits[0].params.size == 7 * 6
    np.testing.assert_allclose(fits[0].params, fits[1].params[fits[0].params.index], atol=1e-7)


@pytest.mark.parametrize("name", ["ordered", "multinomial"])
def test_weights_equal_repeated_rows(name):
    frame = ANES.assign(w=np.random.default_rng(0).integers(0, 4, len(ANES)))
    repeated = frame.loc[frame.index.repeat(frame["w"])]
    options = {"alpha": "cv", "folds": 3, "standardize": True, "alphas": [0.1, 0.01, 0.001]}
    weighted, expected = anes_model(name, frame, freq_weights="w"), anes_model(name, repeated)
    fit, expected = weighted.fit_regularized(**options), expected.fit_regularized(**options)
    np.testing.assert_allclose(fit.params, expected.params, atol=1e-7)
    np.testing.assert_allclose(fit.cv.table, expected.cv.table, rtol=1e-5)
    sampled = anes_model(name, frame.assign(w=1e4 * frame["w"]), sampling_weights="w")
    np.testing.assert_allclose(sampled.fit_regularized(alpha=fit.alpha, standardize=True).params, fit.params, atol=1e-7)


def test_penalty_weights_by_term():
    model = smaf.ologit("PID ~ age + C(educ) + selfLR", ANES, scale="age + income")
    fit = model.fit_regularized(alpha=0.05, penalty_weights={"C(educ)": 0, "age": 30, "scale[income]": 0})
    weights = [0] * 6 + [30, 1, 1, 0] + [0] * 6
    assert list(fit.params.index[6:10]) == ["age", "selfLR", "scale[age]", "scale[income]"]
    assert violation(fit, np.array(weights)) < 1e-7
    assert fit.params["age"] == 0
    np.testing.assert_array_equal(model.fit_regularized(alpha=0.05, penalty_weights=weights[:10]).params, fit.params)


def test_departures_shrink_to_proportional_odds():
    frame = ANES.assign(PID=ANES["PID"] // 2)
    free = smaf.ologit("PID ~ age + educ", frame, nonparallel=True)
    parallel = smaf.ologit("PID ~ age + educ", frame).fit()
    path = free.regularization_path(departures=True, n_alphas=12)
    np.testing.assert_allclose(path[0].slopes, parallel.slopes, atol=1e-7)
    assert (path[0].slopes.nunique(axis=1) == 1).all()
    assert (path[0].selected, path[1].n_nonzero > 0) == ([], True)
    np.testing.assert_allclose(path[-1].params, free.fit().params, atol=2e-3)
    fit = free.fit_regularized(alpha=0.01, departures=True, L1_wt=0)
    gaps = fit.slopes.sub(fit.slopes.mean(axis=1), axis=0).to_numpy().ravel()
    np.testing.assert_allclose(free.score(fit.params)[:6] / len(frame), 0.01 * gaps, atol=1e-8)


@pytest.mark.parametrize("build", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
@pytest.mark.parametrize("L1_wt", [1.0, 0.0])
def test_separated_collinear_and_constant_columns(build, L1_wt):
    frame = pd.DataFrame({"x": np.arange(12.0), "y": np.arange(12) // 4, "one": 3.0})
    model = build("y ~ x + I(2 * x) + one", frame)
    for alpha in (1e-1, 1e-7):
        fit = model.fit_regularized(alpha=alpha, L1_wt=L1_wt)
        assert fit.converged
        assert violation(fit) < 1e-4 * alpha
        slopes = fit.slopes
        np.testing.assert_allclose(slopes.loc["x"], slopes.loc["I(2 * x)"] * (1 - L1_wt) / 2, atol=1e-5)
        assert not slopes.loc["one"].any()


def test_free_terms_must_have_an_estimate():
    frame = pd.DataFrame({"x": np.arange(12.0), "z": np.arange(12) % 3, "y": np.arange(12) // 4})
    with pytest.raises(sma.SeparationError, match="'x'"):
        smaf.ologit("y ~ x + z", frame).fit_regularized(alpha=0.1, penalty_weights={"x": 0})
    with pytest.raises(sma.SeparationError):
        smaf.ologit("y ~ x + z", frame).fit_regularized(alpha=0)


@pytest.mark.parametrize("name", ["ordered", "multinomial"])
@pytest.mark.parametrize("L1_wt", [1.0, 0.5, 0.0])
def test_badly_scaled_columns(name, L1_wt):
    odd = ANES.assign(age=ANES["age"] * 1e9, educ=ANES["educ"] + 1e6, income=ANES["income"] * 1e-9)
    options = {"alpha": 0.01, "L1_wt": L1_wt}
    fit, expected = (anes_model(name, f).fit_regularized(standardize=True, **options) for f in (odd, ANES))
    np.testing.assert_allclose(fit.predict(), expected.predict(), atol=1e-7)
    # Unstandardised, the huge column is as good as free and the tiny one as good as absent.
    expected = anes_model(name).fit_regularized(penalty_weights={"age": 0, "income": 1e12}, **options)
    np.testing.assert_allclose(
        anes_model(name, odd).fit_regularized(**options).predict(), expected.predict(), atol=1e-6
    )


@pytest.mark.parametrize("cls", [sma.CumulativeLogit, sma.MultinomialLogit, sma.OneVsRestLogit])
@pytest.mark.parametrize("L1_wt", [1.0, 0.3, 0.0])
def test_more_columns_than_rows(cls, L1_wt):
    data = simulate(40, 120, 3, rho=0.6, seed=1)
    x = data.x if cls is sma.CumulativeLogit else np.column_stack([np.ones(40), data.x])
    fit = cls(data.y, x).fit_regularized(alpha=0.002, L1_wt=L1_wt)
    assert fit.converged
    assert violation(fit) < 1e-8


@pytest.mark.parametrize("L1_wt", [1.0, 0.0])
def test_wide_data_with_every_option(L1_wt):
    data = simulate(60, 130, 3, seed=2)
    frame = data.frame.assign(x3=data.frame["x3"] + 100, x4=data.frame["x4"] * 1e4)
    model = smaf.ologit(data.formula, frame, nonparallel=["x0"], scale="x1", offset="x2")
    weights = np.random.default_rng(0).uniform(0.5, 2, 131) * (np.arange(131) != 7)
    fit = model.fit_regularized(alpha=0.08, L1_wt=L1_wt, penalty_weights=weights)
    assert violation(fit, np.r_[weights[0], weights, 0, 0]) < 1e-5
    again = model.fit_regularized(alpha=0.08, L1_wt=L1_wt, penalty_weights=weights, start_params=fit.params)
    np.testing.assert_allclose(again.params, fit.params, atol=1e-6)


@pytest.mark.parametrize("L1_wt", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("name", ["ordered", "multinomial"])
def test_path_equals_separate_fits(name, L1_wt):
    model = anes_model(name)
    path = model.regularization_path(L1_wt=L1_wt)
    assert path.statistics["converged"].all()
    if L1_wt:
        assert (path[0].n_nonzero, path[1].n_nonzero > 0) == (0, True)
    for fit in list(path)[::7]:
        alone = model.fit_regularized(alpha=fit.alpha, L1_wt=L1_wt)
        assert fit.objective == pytest.approx(alone.objective, abs=1e-9)
        np.testing.assert_allclose(path.params.loc[fit.alpha], alone.params, atol=5e-5)
    np.testing.assert_allclose(path[-1].predict(), model.fit().predict(), atol=5e-3)


def test_start_values_change_nothing():
    model = anes_model("multinomial")
    fit = model.fit_regularized(alpha=0.01)
    for start in (fit.params, model.fit().params, np.full(36, 1e3)):
        np.testing.assert_allclose(model.fit_regularized(alpha=0.01, start_params=start).params, fit.params, atol=1e-7)


def test_leave_one_out_loss_by_hand():
    data = simulate(24, 3, 2, seed=3)
    x = np.column_stack([np.ones(24), data.x])
    fit = sma.OneVsRestLogit(data.y, x).fit_regularized(alpha="cv", folds=24, alphas=[0.01, 0.1])
    for alpha, loss in fit.cv.table["loss"].items():
        rest = [sma.OneVsRestLogit(np.delete(data.y, i), np.delete(x, i, 0)) for i in range(24)]
        index = np.array([row @ model.fit_regularized(alpha=alpha).params for row, model in zip(x, rest, strict=True)])
        assert loss == pytest.approx(-special.log_expit((2 * data.y - 1) * index).mean(), rel=1e-4)


def test_cross_validation_finds_the_signal_and_is_seeded():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((150, 110))
    model = sma.CumulativeLogit(np.digitize(rng.logistic(2 * x[:, 0] - 2 * x[:, 1]), [-1, 1]), x)
    fit, again, other = (model.fit_regularized(alpha="cv", folds=3, seed=seed) for seed in (0, 0, 1))
    sparse = model.fit_regularized(alpha="cv", folds=3, rule="1se")
    assert fit.cv.table.equals(again.cv.table)
    assert not fit.cv.table.equals(other.cv.table)
    assert sparse.alpha > fit.alpha
    assert {"x1", "x2"} <= set(sparse.selected)
    assert sparse.n_nonzero < 15


def test_groups_stay_in_one_fold():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((30, 12))).add_prefix("x").assign(y=np.arange(30) % 2, g=range(30))
    model = smaf.ologit("y ~ " + " + ".join(frame.columns[:12]), pd.concat([frame] * 10, ignore_index=True))
    options = {"alpha": "cv", "folds": 5, "alphas": [1.0, 0.001]}
    assert model.fit_regularized(**options).alpha == 0.001
    assert model.fit_regularized(groups="g", **options).alpha == 1.0


def test_cross_validation_with_rare_levels_and_huge_counts():
    frame = ANES.assign(PID=ANES["PID"].clip(upper=3), w=100_000)
    frame.loc[0, "PID"], frame.loc[[1, 2], "PID"] = 1.5, 9
    for weights in (None, "w"):
        fit = anes_model("ordered", frame, freq_weights=weights).fit_regularized(alpha="cv", folds=4)
        assert np.isfinite(fit.cv.table["loss"]).all()
        assert fit.params["selfLR"] > 0.8


def test_results_report_no_inference_and_survive_saving(tmp_path):
    fit = smaf.mnlogit("PID ~ bs(age, df=4) + C(educ)", ANES).fit_regularized(alpha="cv", folds=2, alphas=[1, 0.01])
    text = str(fit.summary())
    assert "Intercept[0]" in text
    assert not any(word in text for word in ("P>|z|", "std err", "Base level"))
    assert not hasattr(fit, "pvalues")
    with pytest.raises(sma.UnsupportedError, match="standard errors"):
        fit.conf_int()
    expected = fit.predict(ANES)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).predict(), expected)
    fit.save(tmp_path / "fit.pickle", remove_data=True)
    assert (tmp_path / "fit.pickle").stat().st_size < 20_000
    loaded = type(fit).load(tmp_path / "fit.pickle")
    pd.testing.assert_frame_equal(loaded.predict(ANES), expected)
    assert str(loaded.summary()) == text


def test_plots():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    left, right = figure.subplots(1, 2)
    model = anes_model("ordered")
    assert model.regularization_path(n_alphas=5).plot(ax=left) is figure
    assert left.get_legend().get_texts()[0].get_text() == "selfLR"
    fit = model.fit_regularized(alpha="cv", folds=2, alphas=[0.1, 0.01])
    assert fit.cv.plot(ax=right).axes[1].lines[-1].get_xdata()[0] == fit.alpha


def test_stopping_early_is_reported():
    with pytest.warns(ConvergenceWarning):
        assert not anes_model("ordered").fit_regularized(alpha=0.01, maxiter=1).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha must"),
        ({"alpha": np.nan}, "alpha must"),
        ({"alpha": [0.1, 0.2]}, "penalty_weights"),
        ({"alpha": 1, "L1_wt": 2}, "L1_wt"),
        ({"alpha": 1, "penalty_weights": {"agee": 1}}, "Did you mean 'age'"),
        ({"alpha": 1, "penalty_weights": {"age": -1}}, "'age' has -1"),
        ({"alpha": 1, "penalty_weights": [1, 2]}, "5 numbers"),
        ({"alpha": 1, "departures": True}, "nonparallel"),
        ({"alpha": "cv", "folds": 1}, "folds"),
        ({"alpha": "cv", "folds": 5000}, "fewer folds"),
        ({"alpha": "cv", "alphas": [0]}, "above 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        anes_model("ordered").fit_regularized(**options)


@pytest.mark.parametrize("name", ["bse", "get_margeff", "odds_ratios", "test_proportional_odds"])
def test_what_needs_standard_errors_says_why_it_is_absent(name):
    fit = smaf.ologit("PID ~ educ + selfLR", ANES).fit_regularized(alpha=0.01)
    with pytest.raises(sma.UnsupportedError, match="biased by design"):
        getattr(fit, name)
