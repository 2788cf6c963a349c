import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate

DATA = simulate(4000, 2, 3, ordered=False)
NAMED = pytest.mark.parametrize("named", [sma.SymbolicOvR, sma.MixedSymbolicLogit])


@pytest.mark.parametrize(
    ("named", "general", "given", "meant"),
    [
        (sma.SymbolicOvR, smaf.ovrlogit, {}, {}),
        (sma.MixedSymbolicLogit, smaf.mnlogit, {}, {"min_count": {0: 4, 1: 4, 2: 4}}),
        (sma.MixedSymbolicLogit, smaf.mnlogit, {"min_count": 9}, {"min_count": {0: 9, 1: 9, 2: 9}}),
    ],
)
def test_named_estimators_are_the_general_models_with_the_papers_settings(named, general, given, meant):
    table = sma.histogram(DATA.formula, DATA.frame, bins=6, edges="equal", **meant)
    expected = general(DATA.formula, table, within="uniform").fit()
    for model in (
        named.from_formula(DATA.formula, DATA.frame, bins=6, **given),
        named.from_formula(DATA.formula, table),
        named(table),
    ):
        assert isinstance(model, named)
        assert_allclose(model.fit().params, expected.params)


@NAMED
def test_arrays_give_the_formulas_fit(named):
    weights = 1 + np.arange(4000) % 3
    expected = named.from_formula(DATA.formula, DATA.frame, bins=6, freq_weights=weights).fit()
    frame = sm.add_constant(DATA.frame[["x0", "x1"]].rename(columns={"x0": "a b", "x1": "y"}))
    for exog, name in ((frame, "a b"), (frame.to_numpy(), "x1")):
        fit = named(DATA.y, exog, bins=6, freq_weights=weights).fit()
        assert list(fit.params.index[-3:-1]) == ["const[2]", f"{name}[2]"]
        assert_allclose(fit.params, expected.params, rtol=1e-6)
        assert_allclose(fit.predict(exog), expected.predict(DATA.frame), rtol=1e-6)


@NAMED
def test_formulas_see_the_callers_names(named):
    def squash(values):
        return np.tanh(values)

    assert named.from_formula("y ~ squash(x0)", DATA.frame).fit().mle_retvals["converged"]


@NAMED
def test_options_that_contradict_the_estimator_are_refused(named):
    with pytest.raises(sma.UnsupportedError, match="as in the paper"):
        named.from_formula(DATA.formula, DATA.frame, within="smooth")
    with pytest.raises(sma.UnsupportedError, match="'bins'"):
        named.from_formula(DATA.formula, sma.histogram(DATA.formula, DATA.frame), bins=5)
    with pytest.raises(TypeError, match="Did you mean 'bins'"):
        named.from_formula(DATA.formula, DATA.frame, bin=5)


@NAMED
def test_arrays_take_options_by_level(named):
    frame = DATA.frame.assign(y=np.array(["b", "a", "c"])[DATA.frame["y"]])
    options = {"bins": 5, "min_count": {"a": 3, "b": 9, "c": 20}, "levels": ["b", "a", "c"]}
    fit = named(frame["y"], sm.add_constant(frame[["x0", "x1"]]), **options).fit()
    assert_allclose(fit.params, named.from_formula(DATA.formula, frame, **options).fit().params)
