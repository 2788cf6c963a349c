"""Absorbed effects: coverage, remaining bias, the size of tests, and speed.

Run as ``python -m benchmarks.panel [TABLE ...]``. The speed table needs fereg.
"""

import sys
import tracemalloc
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from time import perf_counter, process_time

import numpy as np
import pandas as pd

import statsmodels_agg.formula as smaf
from benchmarks.designs import draw_covariates
from benchmarks.timing import Call, duration, print_table
from statsmodels_agg.families import links

SLOPE, COVARIATES = 0.5, [f"x{j}" for j in range(5)]
ONE_WAY = f"y ~ {' + '.join(COVARIATES)} | g0"
TWO_WAY = f"{ONE_WAY} + g1"


def panel(
    groups: int, waves: int, levels: int, *, firms: int = 0, moves: float = 1.0, link: str = "logit", seed: int = 0
) -> pd.DataFrame:
    """Draw a panel, wave by wave, whose covariates are correlated with its normal effects.

    With `firms` there is a second factor, whose group changes between waves with probability `moves`.
    """
    rng, n = np.random.default_rng(seed), groups * waves
    factors = {"g0": np.arange(n) % groups}
    if firms:
        drawn, moved = rng.integers(firms, size=(waves, groups)), rng.random((waves, groups)) < moves
        since = np.maximum.accumulate(moved * np.arange(waves)[:, None])
        factors["g1"] = np.take_along_axis(drawn, since, axis=0).ravel()
    effect = sum(rng.normal(0, 0.8, codes.max() + 1)[codes] for codes in factors.values())
    x = draw_covariates(rng, n, len(COVARIATES)) + 0.4 * effect[:, None]
    cuts = np.linspace(-2, 2, levels - 1) if levels > 2 else np.array([-0.3])
    index = SLOPE * x.sum(axis=1) + effect
    y = np.searchsorted(cuts, index + links.quantile(link, rng.random(n)))
    return pd.DataFrame(x, columns=COVARIATES).assign(y=y, index=index - cuts[-1], **factors)


def fits(count: int, groups: int, waves: int, levels: int, link: str = "logit", **design: float) -> Iterator:
    """Yield each panel with its fit, unless that is refused."""
    for seed in range(count):
        frame = panel(groups, waves, levels, link=link, seed=seed, **design)
        with suppress(ValueError):
            yield frame, smaf.ologit(TWO_WAY if design else ONE_WAY, frame, link=link).fit()


def share(flags: list) -> str:
    return f"{np.mean(flags):.1%}" if len(flags) else ""


def coverage(count: int = 200) -> None:
    """95% intervals for the slopes, the gap between the outer cuts, and an average effect on the top level."""

    def row(levels: int, waves: int, groups: int, link: str = "logit", **design: float) -> list[object]:
        slopes, gaps, effects = [], [], []
        for frame, fit in fits(count, groups, waves, levels, link, **design):
            slopes.append(np.abs(fit.params[COVARIATES] - SLOPE) < 1.96 * fit.bse[COVARIATES])
            effect, density = fit.margins("x0"), links.values(link, -frame["index"].to_numpy()).pdf
            effects.append(abs(effect.estimate[-1] - SLOPE * density.mean()) < 1.96 * effect.std_err[-1])
            if levels > 2:
                gaps.append(fit.t_test((np.diff(np.eye(fit.params.size)[[5, -1]], axis=0), 4)).pvalue > 0.05)
        second = ", ".join(f"{name} {value}" for name, value in design.items())
        return [
            link,
            levels,
            waves,
            groups,
            second,
            f"{1 - len(slopes) / count:.0%}",
            *map(share, (slopes, gaps, effects)),
        ]

    shapes = [(3, 100), (4, 200), (4, 1000), (5, 500), (6, 500), (8, 100), (8, 1000), (12, 1000), (30, 100)]
    cases = [partial(row, levels, *shape) for levels in (2, 3, 5) for shape in shapes]
    cases += [partial(row, k, 10, 300, link) for link in ("probit", "cloglog", "cauchit") for k in (2, 5)]
    cases += [partial(row, k, 10, 500, firms=100, moves=moves) for moves in (1.0, 0.03) for k in (2, 5)]
    header = ["Link", "Levels", "Waves", "Groups", "Second factor", "Refused", "Slopes", "Gap of the cuts", "Effect"]
    print_table(header, (case() for case in cases))


def remaining(rows: int = 240_000) -> None:
    """The slopes' relative bias in very many groups, beside the envelope by which a fit is refused."""

    def row(link: str, levels: int, waves: int) -> list[object]:
        model = smaf.ologit(ONE_WAY, panel(rows // waves, waves, levels, link=link, seed=waves), link=link)
        try:
            estimate = model.dataset.maximise(model.family)
        except ValueError:
            return [link, levels, waves, "refused"]
        after, bias = estimate.theta[:5].mean() / SLOPE - 1, estimate.bias[:5].mean() / SLOPE
        figures = after + bias, after, model.dataset.shortness.remaining_bias(estimate)[:5].mean() / SLOPE
        return [link, levels, waves, *(f"{figure:.1%}" for figure in figures)]

    cases = [
        (link, k, t) for link in ("logit", "probit", "cloglog", "cauchit") for k in (2, 3, 5) for t in (4, 6, 8, 16)
    ]
    print_table(["Link", "Levels", "Waves", "Uncorrected", "Corrected", "Envelope"], (row(*case) for case in cases))


def size(count: int = 500) -> None:
    """Rejections of proportional odds at the 5% level, when it holds."""

    def row(levels: int, waves: int, groups: int) -> list[object]:
        rejections: dict[str, list[bool]] = {"score": [], "wald": []}
        for _, fit in fits(count, groups, waves, levels):
            for method, own in rejections.items():
                with suppress(ValueError):
                    own.append(fit.test_proportional_odds(method).pvalue < 0.05)
        return [levels, waves, groups, *map(share, rejections.values())]

    cases = [(3, 4, 200), (5, 3, 100), (5, 4, 500), (3, 8, 300), (5, 8, 100)]
    print_table(["Levels", "Waves", "Groups", "Score", "Wald"], (row(*case) for case in cases))


def timed(call: Call, repeats: int = 3) -> tuple[float, float]:
    """Return the least time on the clock, and the least processor time."""
    times = []
    for _ in range(repeats):
        wall, processor = perf_counter(), process_time()
        call()
        times.append((perf_counter() - wall, process_time() - processor))
    return tuple(np.min(times, axis=0))


def _fit(formula: str, frame: pd.DataFrame, corrected: bool = False) -> object:
    """Fit, without the refusal that the remaining bias would earn."""
    model = smaf.ologit(formula, frame, bias_correction=corrected)
    return model.dataset.maximise(model.family) if corrected else model.fit().bse


def speed() -> None:
    """A million rows, from the formula to standard errors; processor time is in brackets."""
    import fereg

    def row(name: str, **design: float) -> list[object]:
        binary, five = (panel(50_000, 20, levels, **design) for levels in (2, 5))
        calls = [partial(fereg.feglm, TWO_WAY, binary, family="logit", vcov="iid")]
        calls += [partial(_fit, TWO_WAY, frame, corrected) for frame in (binary, five) for corrected in (False, True)]
        times = [timed(call, 3 if i or len(design) == 1 else 1) for i, call in enumerate(calls)]
        return [name, *(f"{duration(wall)} ({duration(processor)})" for wall, processor in times)]

    designs = {"50,000 x 200": {"firms": 200}, "50,000 x 5,000, 2% move each wave": {"firms": 5000, "moves": 0.02}}
    header = ["Effects", "fereg, binary", "Binary", "corrected", "5 levels", "corrected"]
    print_table(header, (row(name, **design) for name, design in designs.items()))


def scaling() -> None:
    """Uncorrected fits with ten rows for each effect: processor time, and the peak of further memory."""

    def row(levels: int, groups: int) -> list[object]:
        frame = panel(groups, 10, levels).drop(columns="index")
        seconds = timed(partial(_fit, ONE_WAY, frame), 2)[1]
        tracemalloc.start()
        _fit(ONE_WAY, frame)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return [levels, f"{len(frame):,}", duration(seconds), f"{peak / frame.memory_usage().sum():.2f}"]

    header = ["Levels", "Rows", "Time", "Memory, over the data's"]
    print_table(header, (row(levels, groups) for levels in (2, 5) for groups in (100_000, 1_000_000)))


TABLES = {table.__name__: table for table in (coverage, remaining, size, speed, scaling)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or TABLES:
        TABLES[name]()
