"""Penalised and Bayesian fits on each kind of data, against the same fit on the rows."""

import numpy as np
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import distance, simulate

DATA = simulate(30_000, 3, 4, seed=1)
EDGES = np.array([-np.inf, -1.2, -0.6, 0, 0.6, 1.2, np.inf])
BRACKET = np.digitize(DATA.frame["x0"], EDGES)
FRAME = DATA.frame.assign(lo=EDGES[BRACKET - 1], hi=EDGES[BRACKET], twice=2 * DATA.frame["x1"])
KINDS = {
    "histogram": lambda f: smaf.ologit(f, sma.histogram(f, FRAME, bins=12)),
    "margins": lambda f: smaf.ologit(f, sma.marginal_histograms(f, FRAME, bins=12)),
    "brackets": lambda f: smaf.ologit(f.replace("x0", "binned(lo, hi)"), FRAME),
    "cells": lambda f: smaf.ologit(f, sma.aggregate(f, FRAME)),
}


@pytest.mark.parametrize("formula", [DATA.formula, f"{DATA.formula} + twice"], ids=["regular", "collinear"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_penalty_means_the_same_on_every_kind(kind, formula):
    alphas, options = [0.03, 0.003], {"L1_wt": 0.8}
    exact = smaf.ologit(formula, FRAME).regularization_path(alphas=alphas, **options)
    model = KINDS[kind](formula)
    path = model.regularization_path(alphas=alphas, **options)
    # A composite's curvature is not the likelihood's, so a strong penalty shrinks it differently.
    rows = slice(int(kind == "margins"), None)
    np.testing.assert_allclose(path.params.iloc[rows], exact.params.iloc[rows], atol=1e-3 if kind == "cells" else 0.04)
    np.testing.assert_allclose(model.fit_regularized(alpha=alphas[0], **options).params, path[0].params, atol=5e-4)


@pytest.mark.parametrize("kind", ["histogram", "margins", "brackets"])
def test_cross_validation(kind):
    assert KINDS[kind](DATA.formula).fit_regularized(alpha="cv", folds=2, alphas=[0.1, 0.001]).alpha == 0.001


def test_cells_refuse_what_they_cannot_determine(tmp_path):
    sma.aggregate(DATA.formula, FRAME, family="multinomial", keep=1500).save(tmp_path / "cells")
    model = smaf.mnlogit(DATA.formula, sma.load(tmp_path / "cells"))
    with pytest.raises(sma.UnsupportedError, match="hold out observations"):
        model.fit_regularized(alpha="cv")
    with pytest.raises(sma.UnsupportedError, match="At alpha = 0.1: The cells are too coarse"):
        model.regularization_path(alphas=[0.1])
    with pytest.warns(sma.ModelWarning, match="leaves out"):
        fit = model.regularization_path(n_alphas=8)[0]
    exact = smaf.mnlogit(DATA.formula, FRAME).fit_regularized(alpha=fit.alpha)
    np.testing.assert_allclose(fit.params, exact.params, atol=0.01)


@pytest.mark.parametrize("kind", ["histogram", "margins", "cells"])
def test_posteriors(kind):
    pytest.importorskip("pymc")
    model = KINDS[kind]("y ~ x0 + x1")
    fit, posterior = model.fit(), model.fit_bayes(draws=500, tune=100, chains=1, seed=0)
    assert distance(posterior, fit) < 0.25
    np.testing.assert_allclose(posterior.bse, fit.bse, rtol=0.15)
