"""``python -m benchmarks.multilevel [speed | scale | coverage | size] [REPLICATES] [WORDS]``: the tables of the manual.

The words choose designs by name. To save time, a simulated p-value rests on the fewest replicates.
Times run from the formula to the standard errors. The speed table needs glmm and GPBoost, and times R's `clmm` if
Rscript is on the PATH.
"""

import shutil
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit
from statsmodels.datasets import anes96

import statsmodels_agg.formula as smaf
from benchmarks.designs import draw_covariates
from benchmarks.proportional_odds_size import SATISFACTION
from benchmarks.timing import best_time, duration, print_table, run_r
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.results.proportional_odds import multilevel as null_model

SLOPES = "y ~ x0 + x1 + x2 + x3 + x4"


def grouped(n: int, sizes: tuple[int, ...], k: int, sd: float = 0.8, seed: int = 0) -> pd.DataFrame:
    """Return k levels, five covariates with slopes of 0.5, and crossed factors g0, g1, ... with normal effects."""
    rng = np.random.default_rng(seed)
    groups = [np.arange(n) % sizes[0], *(rng.integers(size, size=n) for size in sizes[1:])]
    effect = sum(rng.normal(0, sd, size)[codes] for size, codes in zip(sizes, groups, strict=True))
    x = draw_covariates(rng, n, 5)
    y = np.searchsorted(np.linspace(-2, 2, k - 1) if k > 2 else [-0.3], x.sum(1) / 2 + effect + rng.logistic(size=n))
    return pd.DataFrame(x).add_prefix("x").assign(y=y, **{f"g{j}": codes for j, codes in enumerate(groups)})


def formula_of(frame: pd.DataFrame) -> str:
    return SLOPES + "".join(f" + (1 | {name})" for name in frame.filter(like="g"))


def ours(frame: pd.DataFrame, points: int | None) -> object:
    return smaf.ologit(formula_of(frame), frame, quadrature=points).fit().bse


def glmm(frame: pd.DataFrame, points: int) -> object:
    import glmm

    return glmm.fit(frame, formula_of(frame), "binomial", nagq=points)


def gpboost(frame: pd.DataFrame, points: int) -> object:
    import gpboost

    model = gpboost.GPModel(group_data=frame.filter(like="g").to_numpy(), likelihood="bernoulli_logit")
    model.fit(y=frame["y"].to_numpy(), X=frame.filter(like="x").assign(const=1.0).to_numpy())
    return model.get_coef(std_err=True)


def clmm_time(frame: pd.DataFrame) -> float:
    program = f"""
    d <- transform(read.csv("rows.csv"), y = ordered(y), g0 = factor(g0))
    cat(system.time(ordinal::clmm({formula_of(frame)}, data = d))[["elapsed"]])
    """
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(f"{folder}/rows.csv", index=False)
        return run_r(program, folder)[0]


def speed(_: int) -> None:
    def rows() -> Iterator[list[str]]:
        for n, sizes, k, points, peers in [
            (100_000, (10_000,), 2, 1, (glmm, gpboost)),
            (100_000, (10_000,), 5, 1, ()),
            (100_000, (10_000,), 2, 7, (glmm,)),
            (100_000, (10_000,), 5, 7, ()),
            (100_000, (10_000,), 5, None, ()),
            (100_000, (3000, 1000), 2, 1, (gpboost,)),
            (100_000, (3000, 1000), 5, 1, ()),
            (20_000, (2000,), 5, 1, ()),
        ]:
            frame = grouped(n, sizes, k)
            others = [f"{peer.__name__} {duration(best_time(partial(peer, frame, points)))}" for peer in peers]
            if n == 20_000 and shutil.which("Rscript"):
                others.append(f"clmm {duration(clmm_time(frame))}")
            own = duration(best_time(partial(ours, frame, points)))
            groups = " x ".join(f"{size:,}" for size in sizes)
            yield [f"{n:,}", groups, str(k), str(points or "default"), own, ", ".join(others)]

    print_table(["Rows", "Groups", "Levels", "Points", "Here", "Peers"], rows())


def scale(_: int) -> None:
    def rows() -> Iterator[list[str]]:
        for n in (1_000_000, 10_000_000):
            frame = grouped(n, (n // 10,), 5)
            for points in (1, None):
                spent = best_time(partial(ours, frame, points))
                tracemalloc.start()
                ours(frame, points)
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
                yield [f"{n:,}", str(points or "default"), duration(spent), f"{peak / frame.memory_usage().sum():.2f}"]

    print_table(["Rows, 10 to a group", "Points", "Time", "Peak memory, beside and in units of the data"], rows())


#: Gives a formula, its data, the options of the model and of the fit, and the true slopes.
Sample = tuple[str, pd.DataFrame, dict, dict, dict[str, float]]
HALVES = {f"x{j}": 0.5 for j in range(5)}


def plain(n: int, sizes: tuple[int, ...], k: int, sd: float, seed: int, **fit: object) -> Sample:
    frame = grouped(n, sizes, k, sd, seed)
    return formula_of(frame), frame, {}, fit, HALVES


def trial(seed: int) -> Sample:
    """100 patients seen five times, with a treatment between them and a random slope on time."""
    rng, patient, week = np.random.default_rng(seed), np.repeat(np.arange(100), 5), np.tile(np.arange(5.0), 100)
    drug = patient % 2
    index = 0.5 * drug - 0.4 * week + rng.normal(0, 1.5, 100)[patient] + rng.normal(0, 0.4, 100)[patient] * week
    y = np.searchsorted([-2.5, -0.5, 1.5], index + rng.logistic(size=500))
    frame = pd.DataFrame({"y": y, "id": patient, "week": week, "drug": drug})
    return "y ~ drug + week + (1 + week | id)", frame, {}, {}, {"drug": 0.5, "week": -0.4}


def schools(seed: int) -> Sample:
    """100 schools of three classes of five, with a covariate at each level and the probit link."""
    rng, room = np.random.default_rng(seed), np.repeat(np.arange(300), 5)
    x = {"a": rng.normal(size=100)[room // 3], "b": rng.normal(size=300)[room], "c": rng.normal(size=1500)}
    index = 0.3 * sum(x.values()) + rng.normal(0, 0.4, 100)[room // 3] + rng.normal(0, 0.3, 300)[room]
    y = np.searchsorted([-1, 0, 1], index + rng.normal(size=1500))
    frame = pd.DataFrame({"y": y, "school": room // 3, "room": room, **x})
    return "y ~ a + b + c + (1 | school/room)", frame, {"link": "probit"}, {}, dict.fromkeys(x, 0.3)


def raters(seed: int, *, count: int = 150, levels: int = 4) -> Sample:
    """1,500 ratings of 100 items by `count` raters, with a covariate of the rater, of the item and of the row."""
    rng = np.random.default_rng(seed)
    rater, item = np.arange(1500) % count, rng.integers(100, size=1500)
    x = {"a": rng.normal(size=count)[rater], "b": rng.integers(2, size=100)[item], "c": rng.normal(size=1500)}
    latent = rng.logistic(0.5 * sum(x.values()) + rng.normal(size=count)[rater] + rng.normal(0, 0.7, 100)[item])
    y = np.searchsorted(np.linspace(-1.5, 1.5, levels - 1) if levels > 2 else [0], latent)
    frame = pd.DataFrame({"y": y, "rater": rater, "item": item, **x})
    return "y ~ a + b + c + (1 | rater) + (1 | item)", frame, {}, {}, dict.fromkeys(x, 0.5)


def satisfaction(seed: int) -> Sample:
    """A 0-10 scale with thin low levels, in 100 groups of 10."""
    rng, group = np.random.default_rng(seed), np.arange(1000) % 100
    x = {"a": rng.normal(size=1000), "b": rng.integers(2, size=100)[group]}
    cuts = 1.2 * logit(np.cumsum(SATISFACTION[:-1]) / sum(SATISFACTION))
    y = np.searchsorted(cuts, rng.logistic(0.5 * sum(x.values()) + rng.normal(size=100)[group]))
    return "y ~ a + b + (1 | g)", pd.DataFrame({"y": y, "g": group, **x}), {}, {}, dict.fromkeys(x, 0.5)


def voters(seed: int, *, thin: bool = False) -> Sample:
    """The election study's covariates, in 100 groups of unequal size; `thin` adds a rare dummy and a rare level."""
    rng, frame = np.random.default_rng(seed), anes96.load_pandas().data
    frame = frame.assign(g=rng.choice(100, len(frame), p=np.arange(1, 101) / 5050), rare=1 * (frame["educ"] <= 1))
    truth = {"age": 0.01, "selfLR": 0.5, "TVnews": -0.05} | ({"rare": 0.5} if thin else {})
    index = frame[list(truth)] @ pd.Series(truth) + rng.normal(size=100)[frame["g"]] + rng.logistic(size=len(frame))
    frame["y"] = np.searchsorted([1, 2.5, 4, 7] if thin else [1, 2.5, 4], index)
    return f"y ~ {' + '.join(truth)} + (1 | g)", frame, {}, {}, truth


def incomes(seed: int) -> Sample:
    """Incomes in six brackets with an open top, in 100 groups that differ in their mean income."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(100), 15)
    income, x = np.exp(rng.normal(3.3 + rng.normal(0, 0.3, 100)[group], 0.6)), rng.normal(size=1500)
    y = np.searchsorted([0, 1, 2.5], 0.02 * income + 0.5 * x + rng.normal(0, 0.8, 100)[group] + rng.logistic(size=1500))
    edges = np.array([0, 15, 25, 40, 60, 100, np.inf])
    frame = pd.DataFrame(
        {"y": y, "x": x, "g": group, "lo": edges[(k := np.searchsorted(edges, income)) - 1], "hi": edges[k]}
    )
    return "y ~ binned(lo, hi) + x + (1 | g)", frame, {}, {}, {"binned(lo, hi)": 0.02, "x": 0.5}


DESIGNS: dict[str, Callable[[int], Sample]] = {
    "100 groups of 10": partial(plain, 1000, (100,), 5, 0.8),
    "the same, robust errors": partial(plain, 1000, (100,), 5, 0.8, cov_type="HC1"),
    "the same, no variance": partial(plain, 1000, (100,), 5, 0.0),
    "binary, 200 groups of 3, sd 1.5": partial(plain, 600, (200,), 2, 1.5),
    "random slope, 100 groups of 5": trial,
    "nested, 100 x 3 x 5": schools,
    "crossed, 150 x 100": raters,
    "crossed, binary, 500 x 100": partial(raters, count=500, levels=2),
    "0-10 scale": satisfaction,
    "real covariates": voters,
    "the same, a rare dummy and level": partial(voters, thin=True),
    "brackets": incomes,
}


def replicated(design: Callable[[int], Sample], count: int, judge: Callable) -> pd.DataFrame:
    """Return a row of `judge(fit, truth)` for each sample that is not refused."""
    rows = []
    for seed in range(count):
        formula, frame, options, fit, truth = design(seed)
        try:
            rows.append(judge(smaf.ologit(formula, frame, **options).fit(**fit), truth))
        except (EstimationError, UnsupportedError):
            continue
    return pd.DataFrame(rows, dtype=float)


def coverage(count: int) -> None:
    def covers(fit, truth):
        limits = fit.conf_int()
        inside = {name: limits.loc[name, 0] < value < limits.loc[name, 1] for name, value in truth.items()}
        return inside if fit.converged else dict.fromkeys(truth, False)

    def rows() -> Iterator[list[object]]:
        for name, design in DESIGNS.items():
            shares = 100 * (found := replicated(design, count, covers)).mean()
            yield [name, f"{shares.min():.1f} to {shares.max():.1f}", count - len(found)]

    print_table(["Design", "Coverage of the slopes, %", "Refused"], rows())


def size(count: int) -> None:
    def rejects(fit, _):
        return {
            method: test.pvalue <= 0.05 for method, test in fit.test_proportional_odds().items() if test.pvalue >= 0
        }

    def rows() -> Iterator[list[object]]:
        for name, design in DESIGNS.items():
            if "binary" not in name:
                found = replicated(design, count, rejects).reindex(columns=["wald", "lr", "score"])
                yield [
                    name,
                    *(f"{100 * own.mean():.1f} of {own.count()}" if own.count() else "" for _, own in found.items()),
                ]

    print_table(["Design", "Wald, % rejected at 5%", "LR", "Score"], rows())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    null_model._BUDGET = 0.0
    DESIGNS = {name: own for name, own in DESIGNS.items() if any(word in name for word in sys.argv[3:] or [""])}
    tables = {table.__name__: table for table in (speed, scale, coverage, size)}
    for table in [tables[sys.argv[1]]] if sys.argv[1:] else tables.values():
        table(int(sys.argv[2]) if sys.argv[2:] else 1000)
