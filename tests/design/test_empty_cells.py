"""Interactions with empty cells, against a dummy for each occupied cell."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.design.empty_cells import redundant_columns

pytestmark = pytest.mark.filterwarnings("ignore:The interaction")


def without(people, g, b):
    rows = people[(people.g != g) | (people.b != b)]
    return rows.assign(cell=rows.g + rows.b.astype(str))


@pytest.mark.parametrize("right", ["g * b", "g * C(b)", "C(b):g", "C(g, Sum) * C(b, Sum)", "g / b"])
@pytest.mark.parametrize("cell", [("p", 0), ("p", 1), ("r", 0), ("r", 1)])
@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit])
def test_an_empty_cell_is_named_and_predicted_as_nan(right, cell, model, people):
    rows = without(people, *cell)
    with pytest.warns(sma.ModelWarning, match=f"1 empty cell.*= '{cell[0]}'"):
        fit = model(f"y ~ x + {right}", rows).fit()
    expected = model("y ~ x + cell", rows).fit()
    assert fit.params.size == expected.params.size
    assert "empty cell" in str(fit.summary())
    assert_allclose(fit.predict(people), expected.predict().reindex(people.index), rtol=1e-6)


def test_in_every_source(source, people):
    rows = without(people, "q", 1).sort_values("b")
    fit = smaf.ologit("y ~ x * b + g * b", source(rows)).fit()
    assert list(fit.params.index) == list(smaf.ologit("y ~ x * b + g * b", rows).fit().params.index)
    assert_allclose(fit.llf, smaf.ologit("y ~ x + x:b + cell", rows).fit().llf)
    assert fit.predict(people).isna().all(axis=1).sum() == len(people) - len(rows)


@pytest.mark.parametrize("build", [sma.histogram, sma.aggregate, sma.marginal_histograms])
@pytest.mark.parametrize("right", ["x + g * b", "x + g * C(b)"])
def test_in_every_summary(build, right, people, tmp_path):
    rows, formula = without(people, "p", 1), f"y ~ {right}"
    build(formula, rows).save(tmp_path / "summary.sma")
    fit, exact = smaf.ologit(formula, sma.load(tmp_path / "summary.sma")).fit(), smaf.ologit(formula, rows).fit()
    assert (abs(fit.params - exact.params) < exact.bse).all()
    assert fit.predict(people).isna().all(axis=1).sum() == len(people) - len(rows)


def test_a_sum_of_summaries_has_the_cells_of_both(people):
    formula = "y ~ g * C(b)"
    first, second = without(people[:1500], "p", 1), without(people[1500:], "r", 0)
    total = sma.histogram(formula, first) + sma.histogram(formula, second)
    assert_allclose(
        smaf.ologit(formula, total).fit().params,
        smaf.ologit(formula, pd.concat([first, second])).fit().params,
        rtol=1e-6,
    )


def test_two_dummies_and_slopes_by_cell(people):
    rows = people[(people.a == 0) | (people.b == 1)].assign(cell=people.a + people.b)
    fit = smaf.ologit("y ~ a * b * x", rows).fit()
    assert_allclose(fit.llf, smaf.ologit("y ~ C(cell) * x", rows).fit().llf)
    assert fit.predict({"a": [1, 0, 0, 0.5], "b": [0, 0, 0.5, 0.5], "x": [0] * 4})[0].isna().tolist() == [
        True,
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("right", ["x + g * b", "x + g * C(b)"])
def test_an_effect_that_needs_an_empty_cell_is_nan(right, people):
    rows = without(people, "q", 1)
    fit, cells = smaf.ologit(f"y ~ {right}", rows).fit(), smaf.ologit("y ~ x + cell", rows).fit()
    assert_allclose(fit.get_margeff(variables=["x"]).margeff, cells.get_margeff(variables=["x"]).margeff, rtol=1e-6)
    effects = fit.get_margeff(variables=["b"])
    assert np.isnan(np.asarray(effects.margeff)).all()
    assert "needs an empty cell" in str(effects.summary())
    assert np.isnan(np.asarray(fit.get_prediction(people, average=True).predicted)).all()
    assert np.isfinite(np.asarray(fit.get_margeff(variables=["b"], atexog={"g": "p"}).margeff)).all()


def test_many_empty_cells():
    rng, n = np.random.default_rng(0), 20_000
    country = rng.integers(150, size=n)
    frame = pd.DataFrame({"y": rng.integers(3, size=n), "country": country.astype(str)})
    frame["year"] = (country + 30 * rng.integers(2, size=n)) % 60
    fit = smaf.ologit("y ~ country:C(year)", frame).fit()
    assert fit.params.size == 299 + 2
    assert_allclose(fit.llf, smaf.ologit("y ~ I(country + '-' + year.astype(str))", frame).fit().llf)


def test_redundant_columns_are_those_that_add_no_rank():
    rng = np.random.default_rng(0)
    matrix = (rng.random((90, 150)) < 0.02).astype(float)
    ranks = [0, *(np.linalg.matrix_rank(matrix[:, : j + 1]) for j in range(150))]
    assert redundant_columns(matrix).tolist() == (np.diff(ranks) == 0).tolist()
