"""Small inputs on which other tools go wrong."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from tests import shared

each_family = pytest.mark.parametrize("family", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit], ids=["ol", "mn", "ovr"])


def test_known_estimates(twelve):
    res = smaf.ologit("y ~ x", twelve).fit()
    assert list(res.params.index) == ["x", "cut[0|1]", "cut[1|2]"]
    assert_allclose(res.params, [0.4079255, 1.7068349, 3.7110173], atol=1e-6)
    assert_allclose(res.bse, [0.1987673, 1.3248038, 1.6816354], atol=1e-6)
    assert res.mle_retvals["converged"]


def test_frequency_weights(twelve):
    res = smaf.ologit("y ~ x", twelve, freq_weights="w").fit()
    assert_allclose(res.params["x"], 0.5623441, atol=1e-7)
    assert res.nobs == 20


@each_family
def test_unknown_keywords_point_to_the_right_one(family, twelve):
    with pytest.raises(TypeError, match="freq_weights.*sampling_weights"):
        family("y ~ x", twelve, weights=twelve.w)
    with pytest.raises(TypeError, match="'ofset'.*'offset'"):
        family("y ~ x", twelve, ofset="x")
    with pytest.raises(TypeError, match="'covtype'.*'cov_type'"):
        family("y ~ x", twelve).fit(covtype="HC0")


@each_family
@pytest.mark.parametrize("option", ["freq_weights", "sampling_weights"])
@pytest.mark.parametrize(("value", "word"), [(-1.0, "negative"), (np.inf, "infinite")])
def test_bad_weight_is_located(family, option, value, word, twelve):
    frame = twelve.assign(w=twelve.w.astype(float).mask(twelve.index >= 4, value))
    with pytest.raises(ValueError, match=f"'w'.*{word}.*row 4"):
        family("y ~ x", frame, **{option: "w"})


@each_family
def test_infinite_covariate_is_located(family, twelve):
    twelve.loc[[0, 5, 7], "x"] = [np.nan, -np.inf, np.inf]
    with pytest.raises(ValueError, match="'x' has an infinite value in row 5"):
        family("y ~ x", twelve)
    with pytest.raises(ValueError, match=r"'center\(x\)' has an infinite value in row 5"):
        family("y ~ center(x)", twelve)


@pytest.mark.parametrize("change", [lambda x: x * 1e9, lambda x: x + 1e6])
def test_units_change_no_test(change, twelve):
    res = smaf.ologit("y ~ x", twelve.assign(x=change(twelve.x))).fit()
    assert_allclose(res.tvalues["x"], 0.4079255 / 0.1987673, rtol=1e-6)
    assert_allclose(res.wald_test("x = 0").statistic, (0.4079255 / 0.1987673) ** 2, rtol=1e-5)
    assert_allclose(res.test_proportional_odds("lr").statistic, 0.3611521, atol=1e-6)
    plain = smaf.ologit("y ~ x", twelve).fit()
    for method in ("wald", "score", "brant"):
        assert_allclose(
            res.test_proportional_odds(method).statistic, plain.test_proportional_odds(method).statistic, rtol=1e-6
        )


@each_family
@pytest.mark.parametrize("groups", ["name", "series", "array"])
def test_one_mask_serves_the_clusters(family, groups, twelve):
    complete = family("y ~ x", twelve.drop(3)).fit(cov_type="cluster", cov_kwds={"groups": "g"})
    twelve.loc[3, "x"] = np.nan
    given = {"name": "g", "series": twelve.g[::-1], "array": twelve.g.to_numpy()}[groups]
    res = family("y ~ x", twelve).fit(cov_type="cluster", cov_kwds={"groups": given})
    assert_allclose(res.bse, complete.bse)
    assert (res.nobs, res.facts.n_dropped) == (11, 1)


@pytest.mark.parametrize("dtype", ["float64", "Float64", "Int64", "object"])
def test_missing_value_under_a_stateful_transform(dtype, twelve):
    expected = smaf.ologit("y ~ center(x)", twelve.drop(3)).fit()
    twelve["x"] = twelve.x.astype(dtype).mask(twelve.index == 3)
    res = smaf.ologit("y ~ center(x)", twelve).fit()
    assert res.nobs == 11
    assert_allclose(res.params, expected.params)
    assert list(res.predict(twelve).isna().all(axis=1)) == list(twelve.index == 3)


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_text_outcome_needs_an_order(dtype, twelve):
    text = twelve.assign(y=twelve.y.map({0: "low", 1: "mid", 2: "high"}).astype(dtype))
    with pytest.raises(ValueError, match="levels="):
        smaf.ologit("y ~ x", text)
    res = smaf.ologit("y ~ x", text, levels=["low", "mid", "high"]).fit()
    assert_allclose(res.params[["x", "cut[low|mid]"]], [0.4079255, 1.7068349], atol=1e-7)
    with pytest.raises(ValueError, match="'y' has the value 'high'"):
        smaf.ologit("y ~ x", text, levels=["low", "mid"])


@each_family
def test_declared_level_without_rows(family, twelve):
    with pytest.warns(sma.ModelWarning, match="0.5.*no rows"):
        res = family("y ~ x", twelve, levels=[0, 0.5, 1, 2]).fit()
    predicted = res.predict(twelve)
    assert list(predicted.columns) == [0, 0.5, 1, 2]
    assert (predicted[0.5] == 0).all()
    assert_allclose(predicted[[0, 1, 2]], family("y ~ x", twelve).fit().predict(twelve))


@each_family
def test_nothing_to_fit(family, twelve):
    with pytest.raises(ValueError, match="only one observed level"):
        family("y ~ x", twelve.assign(y=1))
    with pytest.raises(ValueError, match="No rows are left.*'x' is missing in every row"):
        family("y ~ x", twelve.assign(x=np.nan))
    with pytest.raises(ValueError, match="No rows are left"):
        family("y ~ x + g", twelve.iloc[:0])


def test_cuts_replace_the_intercept(twelve):
    pd.testing.assert_series_equal(
        smaf.ologit("y ~ 0 + C(b)", twelve).fit().params, smaf.ologit("y ~ C(b)", twelve).fit().params
    )


@each_family
def test_collinear_columns_are_named(family, twelve):
    with pytest.raises(sma.CollinearityError, match="columns 'x', 'twice' are collinear"):
        family("y ~ x + b + twice", twelve.assign(twice=2 * twelve.x)).fit()
    with pytest.raises(sma.CollinearityError, match="'same'"):
        family("y ~ x + same", twelve.assign(same=7.0)).fit()


@each_family
def test_separating_dummy_is_named(family, twelve):
    with pytest.raises(sma.SeparationError, match="last") as caught:
        family("y ~ x + last", twelve.assign(last=(twelve.x == 12) * 1)).fit()
    assert all(name.startswith("last") for name in caught.value.parameters)


def test_wine_with_free_temperature_separates():
    with pytest.raises(sma.SeparationError, match="temp") as caught:
        smaf.ologit("rating ~ temp + contact", shared.read("wine.csv"), nonparallel=["temp"]).fit()
    assert "contact" not in str(caught.value)


def test_crossed_curves_predict_nan():
    counts = pd.DataFrame({"x": np.repeat([0, 1, 2], 3), "y": [0, 1, 2] * 3, "n": [20, 30, 10, 25, 10, 25, 29, 2, 29]})
    res = smaf.ologit("y ~ x", counts, freq_weights="n", nonparallel=["x"]).fit()
    with pytest.warns(sma.ModelWarning, match="cross"):
        predicted = res.predict({"x": [1, 4]})
    assert_allclose(predicted.iloc[0].sum(), 1)
    assert predicted.iloc[1].isna().all()


def test_far_tail_is_not_floored():
    model = sma.CumulativeLogit([0, 1], [[1.0], [-60.0]])
    assert_allclose(model.loglikeobs([1.0, 0.0])[1], -60, rtol=1e-15)


@each_family
def test_predict_matches_columns_by_name(family, twelve):
    frame = pd.concat([twelve, twelve.assign(y=twelve.y[::-1].to_numpy()), twelve.assign(y=(twelve.y + 1) % 3)])
    res = family("y ~ x + g", frame).fit()
    assert_allclose(res.predict(frame[["g", "w", "x"]]), res.predict())
    with pytest.raises(ValueError, match="'g' has the value 'e'"):
        res.predict({"x": [1.0], "g": ["e"]})
    with pytest.raises(ValueError, match="lack the column 'x'"):
        res.predict({"g": ["a"]})


def test_two_clusters_cannot_test_two_parameters(twelve):
    res = smaf.ologit("y ~ x", twelve).fit(cov_type="cluster", cov_kwds={"groups": "b"})
    with pytest.raises(sma.UnsupportedError, match="more than the covariance's rank"):
        res.wald_test("x = 0, cut[0|1] = 0")


@pytest.mark.parametrize("remove_data", [False, True])
def test_saved_fit_predicts_in_another_process(remove_data, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"y": rng.integers(3, size=300), "x": rng.uniform(size=300), "g": rng.choice(list("abc"), 300)}
    )
    frame["secret"] = "unrelated text"
    res = smaf.ologit("y ~ bs(x, df=4) + C(g, Treatment('b')) + center(np.sin(9 * x))", frame).fit()
    expected = res.predict({"x": [0.3], "g": ["c"]})
    res.save(tmp_path / "fit.pickle", remove_data=remove_data)
    assert b"unrelated" not in (tmp_path / "fit.pickle").read_bytes()
    program = (
        "import pickle, sys; print(*pickle.load(open(sys.argv[1], 'rb')).predict({'x': [0.3], 'g': ['c']}).iloc[0])"
    )
    run = subprocess.run([sys.executable, "-c", program, tmp_path / "fit.pickle"], capture_output=True, check=True)
    assert_allclose(np.array(run.stdout.split(), dtype=float), expected.iloc[0])
