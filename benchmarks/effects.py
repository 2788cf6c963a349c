"""Time margins and prediction intervals on a million rows, in fits of the same model."""

import numpy as np

import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from benchmarks.timing import print_table, processor_time

GRID = {"x0": np.linspace(-2, 2, 20)}


def row(name, build, formula, frame):
    res = build(formula, frame).fit()
    fit = processor_time(lambda: build(formula, frame).fit(), 4)
    calls = [
        (lambda: res.margins("*"), 4),
        (lambda: res.margins(at=GRID), 2),
        (lambda: res.margins("*", method="eyex"), 1),
        (res.get_prediction, 1),
    ]
    return [name, f"{1000 * fit:.0f} ms", *(f"{processor_time(*call) / fit:.1f}" for call in calls)]


def main() -> None:
    data = simulate(1_000_000, 10, 5)
    frame = data.frame.assign(g=(data.frame["x9"] // 1).clip(-2, 1).astype(int).astype("category"))
    names = ("ologit", "aclogit", "crlogit", "mnlogit", "ovrlogit")
    models = [(f"`{name}`", getattr(smaf, name), data.formula) for name in names]
    curved = data.formula.replace("x9", "x0:g + g + I(x1**2)")
    models.append(("`ologit` with a factor, an interaction and a square", smaf.ologit, curved))
    print("1,000,000 rows, 10 covariates, 5 levels. Processor time, in fits from the formula.\n")
    header = ["Model", "One fit", "All average effects", "A grid of 20", "All elasticities", "Every row's intervals"]
    print_table(header, (row(*model, frame) for model in models))


if __name__ == "__main__":
    main()
