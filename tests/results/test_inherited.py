"""Every public name that comes from statsmodels works, or is refused with a reason."""

import inspect
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.base.model import GenericLikelihoodModel, GenericLikelihoodModelResults

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from tests.results.test_diagnostics import simulated

DATA = simulated(600).assign(id=lambda df: df.id % 15)
TABLE = pd.crosstab([DATA.a, DATA.g], DATA.y).add_prefix("n").reset_index().assign(n0=[np.nan, 20, 20, 9, 9, 9])


def without_data():
    res = smaf.ologit("y ~ x + g", DATA).fit()
    res.remove_data()
    return res


FITS = {
    "ologit": lambda: smaf.ologit("y ~ x + g", DATA, sampling_weights="w").fit(),
    "mnlogit": lambda: smaf.mnlogit("y ~ x + g", DATA, freq_weights="f").fit(),
    "ovrlogit": lambda: smaf.ovrlogit("y ~ x + g", DATA).fit(),
    "crlogit": lambda: smaf.crlogit("y ~ x + g", DATA).fit(bias_reduction=True),
    "brackets": lambda: smaf.ologit("y ~ binned(lo, hi) + g", DATA).fit(),
    "histogram": lambda: smaf.ologit("y ~ x + g", sma.histogram("y ~ x + g", DATA)).fit(),
    "margins": lambda: smaf.ologit("y ~ x + g", sma.marginal_histograms("y ~ x + g", DATA)).fit(),
    "cells": lambda: smaf.ologit("y ~ x + g", sma.aggregate("y ~ x + g", DATA)).fit(),
    "multilevel": lambda: smaf.ologit("y ~ x + g + (1 | id)", DATA).fit(),
    "absorbed": lambda: smaf.ologit("y ~ x + g | id", DATA).fit(),
    "feologit": lambda: smaf.feologit("y ~ x + g", DATA, groups="id").fit(),
    "intreg": lambda: smaf.intreg("binned(lo, hi) ~ a + g", DATA).fit(),
    "suppressed": lambda: smaf.ologit("counts(n0, n1, n2, n3, suppressed=(1, 4)) ~ a + g", TABLE).fit(),
    "removed": without_data,
}
OURS = ["fit_statistics", "pseudo_rsquared", "pred_table", "resid_prob", "rows_used", "test_goodness_of_fit"]


@pytest.mark.filterwarnings("ignore::statsmodels_agg.ModelWarning")
@pytest.mark.parametrize("kind", FITS)
def test_every_inherited_name(kind, tmp_path):
    res = FITS[kind]()
    values = {"params": res.params, "r_matrix": "g[T.q] = 0" if "g[T.q]" in res.params else np.eye(res.params.size)[1]}
    values |= {"fun": lambda b: b.iloc[1] ** 2, "term_name": "g", "model": res.model, "fname": tmp_path / "fit"}
    values |= {"formula": res.model.formula, "data": TABLE if kind == "suppressed" else DATA}
    options = {"bootstrap": {"nrep": 3}, "from_formula": {"groups": "id"} if kind == "feologit" else {}}
    res.save(values["fname"])
    assert res._repr_html_() == res.summary().as_html()
    for own, names in ((res.model, dir(GenericLikelihoodModel)), (res, OURS + dir(GenericLikelihoodModelResults))):
        for name in sorted((name for name in names if name[0] != "_"), key=lambda name: name == "remove_data"):
            with suppress(sma.UnsupportedError):
                if inspect.ismethod(value := getattr(own, name)):
                    parameters = inspect.signature(value).parameters.values()
                    needed = [p.name for p in parameters if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD]
                    value = value(*map(values.__getitem__, needed), **options.get(name, {}))
                if name not in ("endog_names", "exog_names") and isinstance(value, np.ndarray | pd.Series):
                    assert np.isfinite(value).any(), name


def test_the_likelihoods_relatives():
    res = smaf.ologit("y ~ x + g", DATA, freq_weights="f").fit()
    repeated = smaf.ologit("y ~ x + g", DATA.loc[DATA.index.repeat(DATA.f)]).fit()
    assert res.model.nloglike(res.params) == pytest.approx(-res.llf)
    assert_allclose(np.linalg.inv(res.model.information(res.params)), res.cov_params())
    assert_allclose([res.bsejac, res.bsejhj], [repeated.bsejac, repeated.bsejhj])


@pytest.mark.parametrize("term", ["g", "C(g, Sum)"])
def test_pairwise_tests_agree_with_logit(term):
    ours = smaf.ologit(f"b ~ x + {term}", DATA).fit().t_test_pairwise(term, ["hs", "bonferroni"]).result_frame
    theirs = smf.logit("b ~ x + g", DATA).fit(disp=False).t_test_pairwise("g", ["hs", "bonferroni"]).result_frame
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)


def test_pairwise_tests_within_each_equation():
    res = smaf.mnlogit("y ~ x + g", DATA).fit()
    frame = res.t_test_pairwise("g").result_frame
    assert len(frame) == 9
    assert frame.loc["r-q[2]", "coef"] == pytest.approx(res.params["g[T.r][2]"] - res.params["g[T.q][2]"])
    with pytest.raises(sma.UnsupportedError, match="single factor"):
        res.t_test_pairwise("x")


@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}])
def test_a_function_of_the_parameters(options):
    res = smaf.ologit("y ~ I(x * 1e6) + a", DATA).fit(**options)
    x, a = res.params.iloc[:2]
    test = res.get_nlfun(lambda b: b["a"] / b.iloc[0])
    linear = res.t_test([-a / x**2, 1 / x, 0, 0, 0])
    assert_allclose([test.effect, test.sd], [[a / x], np.ravel(linear.sd)], rtol=1e-7)
    same = res.get_nlfun(lambda b: b[["a", "cut[0|1]"]]).summary_frame()
    assert_allclose(same, res.t_test("a, cut[0|1]").summary_frame(), rtol=1e-6)
