"""Dummies that are held as codes give the answers of dummies that are written out."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg import limits
from statsmodels_agg._coded import CodedMatrix
from statsmodels_agg.design import dummies
from statsmodels_agg.errors import CollinearityError, SeparationError, UnsupportedError
from statsmodels_agg.kinds.scan import extract


def simulated(n_rows, n_levels, seed=0):
    rng = np.random.default_rng(seed)
    g, t = rng.integers(n_levels, size=n_rows), rng.integers(4, size=n_rows)
    x, v = rng.normal(size=(2, n_rows))
    latent = rng.logistic(0.8 * x - 0.3 * v + rng.normal(0, 0.3, n_levels)[g] + 0.1 * t)
    y = np.digitize(latent, [-1, 0.1, 1.2])
    frame = pd.DataFrame({"y": y, "b": y // 2, "x": x, "year": 2000 + v, "g": g, "t": t.astype(float)})
    return frame.assign(
        lo=np.floor(latent),
        hi=np.floor(latent) + 1,
        name=[f"n{code}" for code in g],
        kind=pd.Categorical.from_codes(t, list("dcba")),
        w=rng.uniform(0.5, 2, n_rows),
        f=rng.integers(3, size=n_rows),
        o=rng.normal(0, 0.2, n_rows),
        unit=rng.integers(60, size=n_rows),
    ).assign(stratum=lambda frame: frame["unit"] % 5)


DATA = simulated(3000, 6)


def hold_as_codes(patch, coded):
    patch.setattr(dummies, "FEWEST_DUMMIES", 3)
    patch.setattr(dummies, "FEWEST_CELLS", 0 if coded else np.inf)


@pytest.fixture
def both(monkeypatch):
    """Check that a function gives the same numbers either way."""

    def compare(function, rtol=1e-7):
        answers = []
        for coded in (False, True):
            hold_as_codes(monkeypatch, coded)
            answers.append(function())
        for dense, coded in zip(*answers, strict=True):
            if isinstance(dense, str):
                assert coded == dense
            else:
                assert_allclose(np.asarray(coded, float), np.asarray(dense, float), rtol=rtol, atol=1e-9)

    return compare


def fitted(model=smaf.ologit, formula="y ~ x + year + C(g)", data=DATA, **options):
    built = model(formula, data, **options)
    assert isinstance(built.dataset.representative.x, CodedMatrix) == (dummies.FEWEST_CELLS == 0)
    return built


MODELS = {
    "integers": (smaf.ologit, "y ~ x + year + C(g)", {}),
    "alone": (smaf.ologit, "y ~ name", {"link": "probit"}),
    "two factors": (smaf.ologit, "y ~ x + name + kind", {"freq_weights": "f", "offset": "o"}),
    "reference": (smaf.ologit, "y ~ x + C(g, Treatment(3)) + C(t, Sum)", {"sampling_weights": "w"}),
    "interaction": (smaf.ologit, "y ~ x + C(g) * kind", {"cuts": "equidistant"}),
    "nested": (smaf.ologit, "y ~ x + kind:name", {"link": "cauchit"}),
    "slopes": (smaf.ologit, "y ~ C(g) * x + year", {}),
    "others free": (smaf.ologit, "y ~ x + year + C(g)", {"nonparallel": ["x"]}),
    "factor free": (smaf.ologit, "y ~ x + kind + C(g)", {"nonparallel": ["C(g)"]}),
    "one level free": (smaf.ologit, "y ~ x + C(g)", {"nonparallel": ["C(g)[T.2]"]}),
    "scale": (smaf.ologit, "y ~ x + C(g)", {"scale": "x + kind"}),
    "binary": (smaf.mnlogit, "b ~ 0 + C(g) + x", {}),
    "multinomial": (smaf.mnlogit, "y ~ year + C(g) * x + kind", {"offset": "o", "freq_weights": "f"}),
    "one-vs-rest": (smaf.ovrlogit, "y ~ year + C(g) + x + kind", {"sampling_weights": "w"}),
    "adjacent": (smaf.aclogit, "y ~ x + kind + C(g)", {"nonparallel": ["kind", "x"]}),
    "continuation": (smaf.crlogit, "y ~ x + kind + C(g)", {"nonparallel": ["kind"]}),
    "interval": (smaf.intreg, "binned(lo, hi) ~ x + C(g)", {}),
}


@pytest.mark.parametrize("case", MODELS)
def test_every_model(both, case):
    def answers():
        model = fitted(*MODELS[case][:2], **MODELS[case][2])
        fit = model.fit()
        clustered = model.fit(cov_type="cluster", cov_kwds={"groups": "unit"})
        near = fit.params * 1.01
        yield from (" ".join(fit.params.index), fit.params, fit.cov_params(), fit.llf, fit.llnull, clustered.bse)
        yield from (model.score(near), model.hessian(near), model.score_obs(near), model.loglikeobs(near))
        yield from (fit.predict(), fit.predict(DATA[:50]), model.exog, fit.get_margeff().margeff)
        yield fit.get_prediction(DATA[DATA["g"] % 2 == 0]).se

    both(lambda: list(answers()))


def test_every_cpu_variant(both, cpu_variant):
    both(lambda: [fitted(model, "y ~ x + kind + C(g)").fit().cov_params() for model in (smaf.ologit, smaf.mnlogit)])


REPLICATES = DATA.assign(**{f"r{k}": DATA["w"] * (DATA["stratum"] != k) * 1.25 for k in range(5)})


@pytest.mark.parametrize("model", [smaf.ologit, smaf.ovrlogit])
@pytest.mark.parametrize(
    ("cov_type", "cov_kwds"),
    [
        ("HC1", {}),
        ("cluster", {"groups": ["unit", "g"]}),
        ("survey", {"strata": "stratum"}),
        ("survey", {"groups": "unit", "strata": "stratum"}),
        ("replicate", {"weights": [f"r{k}" for k in range(5)], "method": "jk1"}),
    ],
)
def test_every_covariance(both, model, cov_type, cov_kwds):
    both(
        lambda: [fitted(model, data=REPLICATES, sampling_weights="w").fit(cov_type=cov_type, cov_kwds=cov_kwds).bse],
        rtol=1e-6,
    )


@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit])
@pytest.mark.parametrize("options", [{}, {"sampling_weights": "w"}])
def test_goodness_of_fit(both, model, options):
    both(lambda: [fitted(model, **options).fit().test_goodness_of_fit().pvalue], rtol=1e-6)


def without_time(summary):
    return "\n".join(line for line in str(summary).splitlines() if "Time:" not in line)


def test_what_follows_a_fit(both):
    def answers():
        model = fitted()
        fit, small = model.fit(), fitted(formula="y ~ x + C(g)").fit()
        yield from (without_time(fit.summary()), fit.compare_lr_test(small), fit.get_prediction(DATA[:9]).se)
        yield from (model.fit(bias_reduction=True).params, model.fit_regularized(alpha=0.002).params)
        yield from (model.predict(fit.params), str(fit.margins(at={"g": [1, 4]})))
        yield fit.predict(pd.DataFrame({"x": [0, 0, np.nan], "year": 2000, "g": [1, np.nan, 0]}))

    both(lambda: list(answers()), rtol=1e-6)


@pytest.mark.parametrize("terms", [["x"], None])
@pytest.mark.parametrize("options", [{}, {"sampling_weights": "w"}])
@pytest.mark.parametrize("n_rows", [3000, 200])
def test_proportional_odds(both, terms, options, n_rows):
    def answers():
        fit = fitted(formula="y ~ x + kind", data=DATA[:n_rows], **options).fit()
        for method in ("score", "wald", "brant", "lr")[: 1 if n_rows < 1000 else 4 - len(options)]:
            test = fit.test_proportional_odds(method, terms=terms)
            yield test.statistic, test.pvalue

    both(lambda: list(answers()), rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "data", "error"),
    [
        ("y ~ x + C(g)", DATA.assign(y=DATA["y"].where(DATA["g"] != 4, 0)), SeparationError),
        ("y ~ x + C(g) + I(1.0 * (g == 2))", DATA, CollinearityError),
        ("y ~ C(g) + C(g):x", DATA.assign(x=DATA["x"].where(DATA.index != 7, np.inf)), ValueError),
    ],
)
def test_errors_name_the_level(both, formula, data, error):
    def message():
        with pytest.raises(error, match=r"C\(g\)\[") as raised:
            smaf.ologit(formula, data).fit()
        return [str(raised.value)]

    both(message)


def test_short_groups_are_still_refused(both):
    data = simulated(900, 150)
    data = data[data.groupby("g")["y"].transform("nunique") > 1]

    def message():
        with pytest.raises(UnsupportedError, match="so few rows") as raised:
            fitted(formula="y ~ x + C(g)", data=data).fit()
        return [str(raised.value)]

    both(message)


@pytest.mark.filterwarnings("ignore:The interaction")
def test_empty_cells(both):
    data = DATA[(DATA["g"] != 2) | (DATA["kind"] != "a")]
    both(lambda: [(fit := fitted(formula="y ~ x + C(g) * kind", data=data).fit()).params, fit.predict(DATA)])


def test_random_and_conditional_effects(both):
    both(
        lambda: [
            smaf.ologit("y ~ x + C(g) + (1 | unit)", DATA[:600]).fit().llf,
            smaf.feologit("y ~ x + C(g)", DATA[:600], groups="unit").fit().params,
        ],
        rtol=1e-5,
    )


@pytest.mark.parametrize("cov_kwds", [{}, {"groups": "unit", "strata": "stratum"}])
def test_files(both, monkeypatch, tmp_path, cov_kwds):
    DATA.to_csv(path := tmp_path / "rows.csv", index=False)
    monkeypatch.setattr(extract, "SMALL_CELLS", 0)

    def answers():
        model = fitted(formula="y ~ year + name + x", data=path, sampling_weights="w")
        fit = model.fit(cov_type="survey", cov_kwds=cov_kwds)
        return fit.params, fit.cov_params(), fit.predict(), model.fit_regularized(alpha=0.002).params

    both(answers, rtol=1e-6)


def test_changes_of_many_levels_take_a_pass_of_their_own():
    fit = smaf.ologit("y ~ x + C(g) + kind", data := simulated(6000, 60)).fit()
    effects = fit.get_margeff().margeff
    change = fit.predict(data.assign(g=7)).mean() - fit.predict(data.assign(g=0)).mean()
    assert_allclose(effects[6], change, atol=1e-12)
    assert_allclose(effects[-1], fit.get_margeff(variables=["x"]).margeff[0], atol=1e-12)


def halved(x):
    return x / 2


@pytest.mark.parametrize("formula", ["y ~ x + kind + C(g):x", "y ~ halved(x) * C(g)"])
def test_saving_keeps_the_codes(monkeypatch, tmp_path, formula):
    hold_as_codes(monkeypatch, True)
    fit = fitted(formula=formula).fit()
    fit.save(tmp_path / "fit")
    for loaded in (sma.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert isinstance(loaded.model.dataset.representative.x, CodedMatrix)
        assert_array_equal(loaded.model.exog, fit.model.exog)
        assert_allclose(loaded.model.fit().params, fit.params)


def test_the_matrix_behaves_as_an_array(monkeypatch):
    hold_as_codes(monkeypatch, True)
    x = fitted(formula="y ~ year + kind + C(g) * x").dataset.representative.x
    dense, rng = np.asarray(x), np.random.default_rng(0)
    right, left = rng.normal(size=(x.shape[1], 2)), rng.normal(size=(3, len(x)))
    for use in (
        *(lambda a: a @ right, lambda a: a @ right[:, 0], lambda a: left @ a, lambda a: a.T @ left[0]),
        *(lambda a: right.T @ a.T, lambda a: a - right[:, 0], lambda a: 2 * a, lambda a: a.mean(axis=0)),
        *(lambda a: a[5], lambda a: a[3:90], lambda a: a[left[0] > 0], lambda a: a[[4, 2]], lambda a: a[2, 3]),
        *(lambda a: a[:, 4], lambda a: a[:, [1, 4, 8]], lambda a: a[:9, ::-1], lambda a: a[[1, 2], [3, 4]]),
    ):
        assert_allclose(np.asarray(use(x)), use(dense), atol=1e-8)


def test_many_levels_take_little_memory(monkeypatch):
    data = simulated(200_000, 400)
    monkeypatch.setattr(limits, "_physical_memory", lambda: 400 << 20)
    tracemalloc.start()
    try:
        fit = smaf.ologit("y ~ x + C(g)", data).fit(cov_type="cluster", cov_kwds={"groups": "unit"})
        fit.summary(), fit.predict(), fit.predict(data), fit.test_proportional_odds("score", terms=["x"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 200_000 * 400 / 4
    assert fit.params["x"] == pytest.approx(0.8, abs=0.04)
    with pytest.raises(UnsupportedError, match="Writing out the dummies"):
        _ = fit.model.exog
    with pytest.raises(UnsupportedError, match="The scores of all rows"):
        fit.model.score_obs(fit.params)
