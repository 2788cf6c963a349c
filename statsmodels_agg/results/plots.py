"""Plots of a fit. These functions are methods of the results, and each returns the matplotlib figure."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._plotting import GUIDE, Layer, axes, categories, legend, panels, plain, some
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.errors import SeparationError, UnsupportedError, listing, warn
from statsmodels_agg.results.figures import column_label, level_label, text_labels
from statsmodels_agg.results.proportional_odds.relaxation import Relaxation
from statsmodels_agg.results.tables.estimates import Estimates, choose

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_MAX_COEFFICIENTS = 200
_AXIS_CHARACTERS = 30


@strict_keywords
def plot_coefficients(
    self: Any,
    *,
    odds_ratios: bool = False,
    alpha: float = 0.05,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    label: str = "",
    ax: Any = None,
) -> Any:
    """Plot the slopes and scale effects with their 1 - alpha intervals, and return the figure.

    `odds_ratios`, `keep`, `drop` and `labels` are as for `summary_table`. Cuts and intercepts appear only if `keep`
    names them. Several fits can share one `ax`, each with a `label` for the legend.
    """
    source = Estimates.of(self, alpha, odds_ratios=odds_ratios)
    (figures,) = choose([source], keep, drop)
    figures = [figure for figure in figures if keep is not None or figure.role in ("slope", "scale")]
    if not 0 < len(figures) <= _MAX_COEFFICIENTS:
        raise ValueError(f"The plot needs 1 to {_MAX_COEFFICIENTS} coefficients, not {len(figures)}; see keep=.")
    for note in source.notes:
        warn(note)
    columns = list(dict.fromkeys((figure.role, figure.column) for figure in figures))
    figures.sort(key=lambda figure: columns.index((figure.role, figure.column)))
    # Half a row of space sets each column's slopes apart from the next column's.
    sizes = [len(list(run)) for _, run in groupby(figures, key=lambda figure: (figure.role, figure.column))]
    rows = np.arange(len(figures)) + np.repeat(np.arange(len(sizes)), sizes) * (max(sizes) > 1) / 2
    ax = axes(ax, size=(6.4, 1.2 + 0.26 * (rows[-1] + 1)))
    names, layer = [figure.name(text_labels(labels)) for figure in figures], Layer.on(ax)
    if layer.number:
        places = categories(ax, names, sideways=True)
        rows = np.array([places[name] for name in names]) + layer.dodge(0, 1)
    else:
        ax.set_yticks(rows, list(map(plain, names)))
        ax.set_ylim(rows[-1] + 0.7, -0.7)
    values = np.transpose([(figure.value, figure.low, figure.high) for figure in figures])
    layer.points(rows, values[0], values[1], values[2], layer.colours(1, ordered=False)[0], plain(label), sideways=True)
    ax.axvline(float(odds_ratios), **GUIDE)
    legend(ax, None, "")
    interval = "" if np.isnan(figures[0].low) else f", with {100 * (1 - alpha):g}% interval"
    ax.set_xlabel(("Odds ratio" if odds_ratios else "Coefficient") + interval)
    if odds_ratios:
        _log_axis(ax)
    return ax.figure


def _log_axis(ax: Any) -> None:
    """Use a logarithmic x axis that is labelled with plain numbers, however narrow its range."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high / low < 1e4:
        steps = np.outer(10.0 ** np.arange(-4, 5), [1, 2, 5] if high / low < 300 else [1]).ravel()
        ticks = steps if high / low > 8 else ax.xaxis.get_minor_locator().tick_values(low, high)
        ticks = np.unique(np.append(ticks[(ticks >= low) & (ticks <= high)], 1.0).round(12))
        ax.set_xticks(ticks, [f"{tick:.12g}" for tick in ticks])
        ax.minorticks_off()


def plot_probabilities(
    self: "LogitResults",
    variable: str | None = None,
    *,
    values: Sequence[Any] | None = None,
    at: str = "mean",
    atexog: Any = None,
    agg_weights: Any = None,
    alpha: float = 0.05,
    labels: Mapping[Any, str] | None = None,
    label: str | None = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Plot each level's probability against one variable, with pointwise 1 - alpha bands, and return the figure.

    Parameters
    ----------
    variable : str, optional
        By default the model's first numeric variable. A factor gets points with intervals.
    values : list, optional
        By default the variable's range in the data, or its levels.
    at : {"mean", "median", "overall", "zero"}
        Where the other variables are held, as for `get_margeff`; "overall" averages over the rows.
    atexog, agg_weights : optional
        Values for other variables, or rows and their weights, as for `get_margeff`.
    alpha : float
    labels : dict, optional
        Text for the variable, the outcome and their levels.
    label : str, optional
        Tells these curves apart from others on the same axes; by default, the values in `atexog`.
    ax : Axes, optional
    **options
        As for `margins`, whose `plot` draws several groups at once.
    """
    curves = self._probability_curves(variable, values, at, atexog, agg_weights, **options)
    if label is None:
        names, given = text_labels(labels), atexog if isinstance(atexog, Mapping) and ax is not None else {}
        settings = {name: value for name, value in given.items() if name not in curves.index and np.ndim(value) == 0}
        label = ", ".join(f"{names.get(str(k), k)} = {names.get(str(v), v)}" for k, v in settings.items())
    return curves.plot(curves.index.columns[0], hue="level", alpha=alpha, labels=labels, label=label, ax=ax)


@strict_keywords
def plot_slopes_by_cut(
    self: "LogitResults",
    terms: str | Sequence[str] | None = None,
    *,
    alpha: float = 0.05,
    labels: Mapping[Any, str] | None = None,
    ax: Any = None,
) -> Any:
    """Plot each column's slope at each cut against its common slope, with 1 - alpha intervals; return the figure.

    The points come from a refit with these `terms` (by default all) non-parallel, and the line and band from
    proportional odds. Both use this fit's kind of covariance. `ax` is a list with axes for each column.
    """
    relaxation, names = Relaxation.of(self), text_labels(labels)
    family = relaxation.family
    chosen = np.ones_like(family.free) if terms is None else self.schema.design.select(terms, "terms")
    grid = panels(int(chosen.sum()), ax, remedy="Choose some with terms=.")
    critical, cuts = self.critical_value(alpha), np.arange(len(family.equations))
    try:
        slopes, errors = _slopes(relaxation, family.free | chosen)
    except SeparationError as error:
        raise UnsupportedError(
            f"Separation leaves no finite estimate of {listing(error.parameters)}; choose others with terms=."
        ) from None
    common, common_errors = (figures[0] for figures in _slopes(relaxation, np.zeros_like(chosen)))
    for panel, j in zip(grid, np.flatnonzero(chosen), strict=True):
        half = critical * common_errors[j]
        panel.axhspan(common[j] - half, common[j] + half, color="C1", alpha=0.2, linewidth=0)
        panel.axhline(common[j], color="C1", label="Common slope")
        panel.errorbar(cuts, slopes[:, j], critical * errors[:, j], fmt="o-", color="C0", label="Slope at the cut")
        _label_cuts(panel, [plain(level_label(cut, names)) for cut in family.equations])
        panel.set(title=plain(column_label(family.columns[j], names)), xlim=(-0.5, len(cuts) - 0.5))
    if ax is None:
        grid[0].figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    else:
        grid[0].legend(frameon=False)
    return grid[0].figure


def _label_cuts(panel: Any, cuts: list[str]) -> None:
    """Name the cuts on one line or two if they fit, and otherwise upright."""
    ticks = some(len(cuts))
    texts = [cuts[k] for k in ticks]
    if sum(map(len, texts)) > _AXIS_CHARACTERS:
        texts = [text.replace("|", " |\n", 1) for text in texts]
    width = len(texts) * max(len(line) for text in texts for line in text.splitlines())
    panel.set_xticks(ticks, texts, fontsize="small", rotation=90 if width > _AXIS_CHARACTERS + 6 else 0)


def _slopes(relaxation: Relaxation, free: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the slopes and their errors, by cut and column, in the fit with these columns free."""
    estimate, results = relaxation.fit(free), relaxation.results
    covariance = results.model.dataset.covariance(estimate, results.cov_spec).matrix
    positions = estimate.objective.family.slope_positions
    return estimate.theta[positions], np.sqrt(np.diag(covariance))[positions]
