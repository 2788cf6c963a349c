"""What a fit supplies for margins: its outputs at any rows, their derivatives, and the uncertainty of its estimates."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.linalg import lapack

from statsmodels_agg._keywords import check_keywords, keywords_of
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.families import Family
from statsmodels_agg.families.surface import Surface, Total
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.results.effects.scenarios import Scenario

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

#: A factor with more columns than this is folded when it is held at one level.
_FOLDED_COLUMNS = 8
#: The points at which a factor's levels are first interpolated, and the relative size of a series' last terms.
_FIRST_POINTS, _LAST_TERMS = 24, 1e-10


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted model, as the delta method sees it. Results with other outputs or parameters override `predictor`.

    Attributes
    ----------
    covariance : float matrix
        Of theta.
    dataset : Dataset or None
        None once the data are removed.
    outcomes : tuple
        The label of each row of a surface.
    probabilities : bool
        Whether the outputs are probabilities, whose intervals stay inside [0, 1].
    """

    schema: Schema
    family: Family
    theta: FloatArray
    covariance: FloatArray
    dataset: Dataset | None
    outcomes: tuple[Any, ...]
    probabilities: bool = True
    notes: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        """The length of a gradient."""
        return self.theta.size

    def block_rows(self, by_row: bool) -> int:
        return Surface.block_rows(self.family, by_row=by_row)

    def surface(self, scenario: Scenario) -> Surface:
        return self.family.surface(self.theta, *scenario.arrays())

    def caveats(self, moved: Collection[str]) -> list[str]:
        """Return notes on margins that change or set these variables."""
        return []

    def root(self, gradients: FloatArray) -> FloatArray:
        """Return a matrix R such that RR' is the covariance of the estimates that have these rows of gradients."""
        return gradients @ self._root

    @cached_property
    def _root(self) -> FloatArray:
        return covariance_root(self.covariance)

    def unfold(self, gradient: FloatArray, scenario: Scenario) -> FloatArray:
        """Return the gradient of a `surface` in the fit's own parameters."""
        return gradient

    def sweep(self, scenario: Scenario, values: Sequence[Any], total: Callable[[Surface], Total]) -> list[Total] | None:
        """Return a total at each of these levels of a held factor, if that takes fewer passes than there are levels."""
        return None

    @cached_property
    def is_plain(self) -> bool:
        """Whether the outputs are the family's own, and it has no parameters beyond slopes, scales and cuts."""
        usual = self.family.positions("slope", "intercept", "scale", "cut")
        return type(self) is Predictor and usual.size == self.theta.size

    def holding(self, code: str) -> "Predictor":
        """Return the quickest predictor for scenarios that hold this factor at one level."""
        design = self.schema.design
        own = [j for j, recipe in enumerate(design.recipes) if [name for name, _ in recipe] == [code]]
        wide = len(own) > _FOLDED_COLUMNS and design.factors[code].kind == "categorical"
        return _Fold.of(self, code, own) if self.is_plain and wide else self


@dataclass(frozen=True, eq=False, kw_only=True)
class _Fold(Predictor):
    """A model without a factor's main effect, and with a last column of ones whose slopes stand in for it.

    The changes of a factor with L levels then cost L passes over the other columns, not over its own L as well.

    Attributes
    ----------
    kept : int array
        Positions in the smaller theta (first row) of the parameters that come from the full one (second row).
    positions, slopes : matrices
        Of the folded columns in the full theta, by equation if they differ in that.
    rows : matrix
        Those columns' values, centred, at each level of the factor.
    """

    code: str
    kept: IntArray
    positions: IntArray
    slopes: FloatArray
    rows: FloatArray

    @classmethod
    def of(cls, whole: Predictor, code: str, folded: list[int]) -> "_Fold":
        design, full = whole.schema.design, whole.family
        rest = np.setdiff1d(np.arange(len(design.columns)), folded).astype(np.intp)
        columns, recipes = (*(design.columns[j] for j in rest), ""), (*(design.recipes[j] for j in rest), ())
        schema = replace(whole.schema, design=replace(design, columns=columns, recipes=recipes))
        family = (shared := full.with_columns(rest)).with_extra_columns(1, free=(free := full.free[folded].any()))
        here, there = family.places_of(shared, np.arange(rest.size)), full.places_of(shared, rest)
        theta, positions = np.zeros(family.size), full.slope_positions[: None if free else 1, folded]
        theta[here] = whole.theta[there]
        return cls(
            *(schema, family, theta, whole.covariance, whole.dataset, whole.outcomes),
            code=code,
            kept=np.array([here, there]),
            positions=positions,
            slopes=whole.theta[positions],
            rows=np.array([design.recipes[j][0][1] for j in folded]).T - full.centre[folded],
        )

    def _row(self, scenario: Scenario) -> FloatArray:
        value = scenario.values[self.code]
        assert isinstance(value, Coded)
        return self.rows[value.codes[0]]

    def _arrays(self, scenario: Scenario) -> tuple[Any, FloatArray | None]:
        return replace(scenario, schema=self.schema).arrays()

    def _theta(self, shift: FloatArray) -> FloatArray:
        theta = self.theta.copy()
        theta[self.family.slope_positions[:, -1]] = shift
        return theta

    def surface(self, scenario: Scenario) -> Surface:
        return self.family.surface(self._theta(self.slopes @ self._row(scenario)), *self._arrays(scenario))

    def sweep(self, scenario: Scenario, values: Sequence[Any], total: Callable[[Surface], Total]) -> list[Total] | None:
        """A factor that only shifts the index moves a total along a smooth curve, which a few points determine."""
        factor = self.schema.factors[self.code]
        others = [code for design in self.schema.designs for recipe in design.recipes for code, _ in recipe]
        read = {name for code in others for name in self.schema.factors[code].expression.variables}
        if read & {*factor.expression.variables} or len(self.positions) > 1:
            return None
        places = {level: i for i, level in enumerate(factor.levels)}
        rows = self.rows[[places[value] for value in values]]
        shifts, count = rows @ self.slopes[0], _FIRST_POINTS
        middle, reach = (shifts.max() + shifts.min()) / 2, np.ptp(shifts) / 2 or 1.0
        while 2 * count < len(values):
            points, arrays = chebyshev.chebpts1(count), self._arrays(scenario)
            found = np.array(
                [np.column_stack(total(self.family.surface(self._theta(middle + reach * t), *arrays))) for t in points]
            )
            series = np.linalg.solve(chebyshev.chebvander(points, count - 1), found.reshape(count, -1))
            if (abs(series[-2:]) <= _LAST_TERMS * abs(series).max(axis=0)).all():
                levels = (chebyshev.chebvander((shifts - middle) / reach, count - 1) @ series).reshape(
                    -1, *found[0].shape
                )
                return [
                    Total(own[:, 0], self._unfolded(own[:, 1:], row)) for own, row in zip(levels, rows, strict=True)
                ]
            count *= 2
        return None

    def unfold(self, gradient: FloatArray, scenario: Scenario) -> FloatArray:
        return self._unfolded(gradient, self._row(scenario))

    def _unfolded(self, gradient: FloatArray, row: FloatArray) -> FloatArray:
        full = np.zeros((len(gradient), len(self.covariance)))
        full[:, self.kept[1]] = gradient[:, self.kept[0]]
        used = np.flatnonzero(row)
        by_equation = gradient[:, self.family.slope_positions[: len(self.positions), -1], None] * row[used]
        np.add.at(full.T, self.positions[:, used], by_equation.transpose(1, 2, 0))
        return full


def predictor_of(
    results: "LogitResults", method: Callable[..., Any], options: Mapping[str, Any], *, across_equations: bool = True
) -> Predictor:
    """Return the predictor for a method's further keywords, or refuse where the delta method would be wrong."""
    check_keywords(options, keywords_of(method) | keywords_of(results.predictor), f"{method.__name__}()")
    predictor = results.predictor(**options)
    if not results.converged:
        raise EstimationError("The fit did not converge, so errors derived from it would mean nothing.")
    if across_equations and results.cov_type == "nonrobust" and not results.family.is_likelihood:
        raise UnsupportedError(
            "These errors need the covariance between the one-vs-rest equations, which cov_type='nonrobust' leaves "
            "out. Fit with the default cov_type."
        )
    return predictor


def covariance_root(covariance: FloatArray) -> FloatArray:
    """Return R such that RR' is this covariance, which may be singular. A row is NaN where its variance is."""
    sizes = np.sqrt(np.maximum(covariance.diagonal(), 0))
    known = np.flatnonzero(sizes > 0)
    root = np.zeros((len(sizes), max(known.size, 1)))
    if known.size:
        correlations = covariance[np.ix_(known, known)] / np.outer(sizes[known], sizes[known])
        factor, pivots, rank, _ = lapack.dpstrf(correlations, lower=1)
        root[known[pivots - 1], :rank] = np.tril(factor)[:, :rank]
    return root * sizes[:, None]


def standard_errors(gradients: FloatArray, covariance: FloatArray | None = None) -> FloatArray:
    """Return sqrt(g'Vg) along the last axis, by default for V = I. Each g is scaled, so that tails do not underflow."""
    sizes = np.maximum(np.abs(gradients).max(axis=-1, initial=0.0), np.finfo(float).tiny)
    scaled = gradients / sizes[..., None]
    squares = np.einsum("...i,...i->...", scaled if covariance is None else scaled @ covariance, scaled)
    return sizes * np.sqrt(np.maximum(squares, 0))
