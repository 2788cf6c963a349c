"""Time marginal effects and prediction intervals on a million rows, against one fit by edi-kernels."""

import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from benchmarks.timing import best_time, duration, edi_ordinal, print_table


def main() -> None:
    data = simulate(1_000_000, 10, 5)
    peer = best_time(edi_ordinal(data.x, data.y), 3)
    ordered, nominal = (build(data.formula, data.frame).fit() for build in (smaf.ologit, smaf.mnlogit))
    frame = data.frame.assign(g=(data.frame["x9"] // 1).clip(-2, 1).astype(int).astype("category"))
    curved = smaf.ologit(data.formula.replace("x9", "x0:g + g + I(x1**2)"), frame).fit()
    calls = {
        "ordered, average effects": ordered.get_margeff,
        "ordered, at the means": lambda: ordered.get_margeff("mean"),
        "ordered, average elasticities": lambda: ordered.get_margeff(method="eyex"),
        "ordered, with a factor, an interaction and a square": curved.get_margeff,
        "multinomial, average effects": nominal.get_margeff,
        "ordered, an interval for every row and level": ordered.get_prediction,
    }
    print(f"1,000,000 rows, 10 covariates, 5 levels. One fit by edi-kernels takes {duration(peer)}.\n")
    times = ((name, best_time(call, 3)) for name, call in calls.items())
    print_table(["Call", "Time", "Share of that fit"], ([name, duration(t), f"{t / peer:.2f}"] for name, t in times))


if __name__ == "__main__":
    main()
