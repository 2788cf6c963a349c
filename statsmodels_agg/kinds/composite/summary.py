"""The summary that `marginal_histograms` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import RightSide, capture_namespace
from statsmodels_agg.design.request import Request
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.io.archive import checked_numbers
from statsmodels_agg.kinds.binning.edges import Axis
from statsmodels_agg.kinds.binning.plot import plot_margins
from statsmodels_agg.kinds.composite.basis import MomentBasis, margin_codes
from statsmodels_agg.kinds.composite.dataset import OMITTED, CompositeDataset
from statsmodels_agg.kinds.composite.margins import MarginDesign
from statsmodels_agg.kinds.composite.published import read_tables
from statsmodels_agg.kinds.composite.tally import MarginSums, MarginTable, Products
from statsmodels_agg.kinds.scan.header import Header, incompatible
from statsmodels_agg.kinds.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class MarginalHistograms(Summary):
    """The outcome's counts by each covariate, or each pair of them, with the covariates' mean and covariance.

    Build one from rows with `marginal_histograms`, or from published tables with `from_tables`. A model fitted to it
    maximises the composite likelihood. Summaries with the same edges add with ``+``.
    """

    header: Header
    order: int
    axes: Mapping[str, Axis]
    tally: MarginSums

    kind = "marginal_histograms"

    @classmethod
    @strict_keywords
    def from_tables(
        cls,
        formula: str,
        tables: Mapping[str, pd.DataFrame],
        *,
        covariance: Any,
        mean: Any = None,
        levels: Sequence[Any] | None = None,
        eval_env: Any = 0,
    ) -> "MarginalHistograms":
        """Build first-order margins from published tables, with no rows.

        Parameters
        ----------
        formula : str
            With no interactions.
        tables : dict of DataFrame
            For each covariate, the counts with a column per outcome level, as `pandas.crosstab` gives them. The index
            holds intervals or (lo, hi) pairs, whose outer ends may be infinite; or exact numbers; or a factor's
            levels.
        covariance : DataFrame or array
            Of the covariates, over all outcome levels. A factor's levels are labelled ``g[b]`` or ``g[T.b]``, and one
            may be left out. An array is in the formula's order, without each factor's first level.
        mean : Series, dict or array, optional
            Of the numeric covariates. By default it is estimated from the tables.
        levels : list, optional
            The outcome's levels in order.

        Examples
        --------
        >>> import pandas as pd, statsmodels_agg as sma, statsmodels_agg.formula as smaf
        >>> from statsmodels.datasets import anes96
        >>> df = anes96.load_pandas().data
        >>> tables = {
        ...     "age": pd.crosstab(pd.cut(df.age, [17, 30, 40, 50, 65, 95]), df.vote),
        ...     "educ": pd.crosstab(df.educ, df.vote),
        ... }
        >>> covariance = df[["age", "educ"]].cov()
        >>> margins = sma.MarginalHistograms.from_tables("vote ~ age + educ", tables, covariance=covariance)
        >>> print(round(smaf.ovrlogit("vote ~ age + educ", margins).fit().params["educ[1]"], 2))
        0.12
        """
        request = Request(formula, capture_namespace(eval_env), levels=levels)
        header, axes, tally = read_tables(request, tables, covariance, mean)
        return cls(header, 1, axes, tally)

    @cached_property
    def basis(self) -> MomentBasis:
        return MomentBasis.of(self.header.formula.right, self.header.factors)

    @property
    def mean(self) -> pd.Series:
        """The mean of each numeric covariate, each level's indicator, and their products within terms."""
        products = self.tally.products
        return pd.Series(products.centre + products.moments()[0], self.basis.names(self.header.factors))

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the same columns, with the total weight as its divisor."""
        return pd.DataFrame(self.tally.products.moments()[1], self.mean.index, self.mean.index)

    def to_dataset(self, request: Request) -> CompositeDataset:
        request.refuse("scale", because="a margin cannot average a scale over the covariates that it omits")
        within, omitted = request.within or "smooth", "integrate" if request.omitted is None else request.omitted
        check_choice("omitted", omitted, OMITTED)
        schema = self.header.schema(request)
        assert schema.formula is not None
        wanted = schema.formula.right
        if not wanted.terms:
            raise UnsupportedError("A composite likelihood needs at least one covariate.")
        for code in wanted.codes if within == "uniform" and not self.tally.n_replicates else ():
            if code in self.axes and self.axes[code].is_open:
                raise UnsupportedError(f"{code!r} has an open bin, which has no uniform law. Use within='smooth'.")
        # Tables list their variables in the order of the formula that they were built for.
        in_order = RightSide(tuple((code,) for code in self.basis.widths if code in wanted.codes) + wanted.terms)
        basis = MomentBasis.of(in_order, schema.factors)
        tally = replace(self.tally, products=self.tally.products.selected(basis.positions(self.basis, {})))
        codes = margin_codes(basis, schema.factors, self.axes, self.order)
        margins = MarginDesign(tally, basis, self.axes, schema.design, codes, within, omitted)
        return CompositeDataset.of(self.header, schema, margins)

    def merge(self, other: "MarginalHistograms", header: Header) -> "MarginalHistograms":
        if self.order != other.order:
            raise incompatible(f"their orders are {self.order} and {other.order}")
        axes, mine, theirs = {}, {}, {}
        for code, axis in self.axes.items():
            axes[code], mine[code], theirs[code] = axis.merged(other.axes[code])
        return MarginalHistograms(header, self.order, axes, self.tally.recoded(mine) + other.tally.recoded(theirs))

    def relevel(self, header: Header) -> "MarginalHistograms":
        wider = replace(self, header=header)
        positions = {
            code: self.header.level_positions(header, code) for code in header.factors if code not in self.axes
        }
        outcome = self.header.level_positions(header), len(header.level_totals)
        tables = tuple(table.recoded(positions).relevelled(*outcome) for table in self.tally.tables)
        columns = self.basis.positions(wider.basis, positions)
        return replace(
            wider, tally=MarginSums(self.tally.n_rows, tables, self.tally.products.widened(columns, wider.basis.size))
        )

    def describe(self) -> str:
        tables = self.tally.tables
        return f"{len(tables):,} margins, {sum(table.cells.shape[1] for table in tables):,} cells"

    def to_frame(self) -> pd.DataFrame:
        """Return a row per margin, cell and outcome level that has any weight.

        The columns are ``margin``; ``x_lo`` and ``x_hi`` for a binned covariate x, or ``x`` for an exact one, each
        missing outside its own margins; the outcome; and ``count``.
        """
        return _counts_frame(self.header, self.axes, self.tally)

    @strict_keywords
    def plot(self, variables: str | Sequence[str] | None = None, *, ax: Any = None) -> Any:
        """Draw each covariate's histogram, stacked by outcome level, and return the figure.

        Parameters
        ----------
        variables : str or list of str, optional
            By default all of them.
        ax : matplotlib axes, optional
            One for each variable.
        """

        def margin(code: str) -> tuple[tuple[Axis, ...], FloatArray]:
            axis = self.axes.get(code) or Axis.of_levels(code, self.basis.widths[code])
            table = next(table for table in self.tally.tables if code in table.codes)
            bins = table.cells[table.codes.index(code)]
            return (axis,), np.array([np.bincount(bins, row, axis.size) for row in table.counts])

        return plot_margins(self.header, self.header.factors, margin, variables, ax)

    def state(self) -> dict[str, Any]:
        axes = {code: axis.state() for code, axis in self.axes.items()}
        return {"order": self.order, "axes": axes, "tally": _tally_state(self.tally)}

    @classmethod
    def from_state(cls, header: Header, state: dict[str, Any]) -> "MarginalHistograms":
        axes = {code: Axis.from_state(axis) for code, axis in state["axes"].items()}
        if state["order"] not in (1, 2) or set(axes) != {c for c, f in header.factors.items() if f.kind == "numeric"}:
            raise ValueError("its order or its axes do not match its formula")
        return cls(header, int(state["order"]), axes, _stored_tally(state["tally"], header, axes))


def _counts_frame(header: Header, axes: Mapping[str, Axis], tally: MarginSums) -> pd.DataFrame:
    labels = pd.Index(header.outcome.observed, tupleize_cols=False)
    margins = pd.Index([", ".join(table.codes) for table in tally.tables])
    found = [np.nonzero(table.counts.T) for table in tally.tables]
    columns = [("margin", margins.repeat([cells.size for cells, _ in found]))]
    for code, factor in header.factors.items():
        bins = np.concatenate(
            [
                table.cells[table.codes.index(code), cells] if code in table.codes else np.full(cells.size, -1)
                for table, (cells, _) in zip(tally.tables, found, strict=True)
            ]
        )
        if code not in axes:
            columns.append((code, pd.Categorical.from_codes(bins, factor.levels)))
            continue
        edges = axes[code].edges
        sides = {code: edges} if axes[code].exact else {f"{code}_lo": edges[:-1], f"{code}_hi": edges[1:]}
        columns += [(name, np.append(values, np.nan)[bins]) for name, values in sides.items()]
    columns.append((header.outcome.name, labels.take(np.concatenate([levels for _, levels in found]))))
    columns.append(("count", np.concatenate([table.counts.T[table.counts.T > 0] for table in tally.tables])))
    # A covariate may share its name with one of the frame's own columns.
    return pd.DataFrame(dict(enumerate(values for _, values in columns))).set_axis(
        [name for name, _ in columns], axis=1
    )


def _tally_state(tally: MarginSums) -> dict[str, Any]:
    tables = [vars(table) | {"replicates": _matrix_state(table.replicates)} for table in tally.tables]
    return {"n_rows": tally.n_rows, "tables": tables, "products": vars(tally.products)}


def _stored_tally(state: dict[str, Any], header: Header, axes: Mapping[str, Axis]) -> MarginSums:
    """Undo `_tally_state`, checking every shape and position."""
    basis, own = MomentBasis.of(header.formula.right, header.factors), state["products"]
    n_sums, n_replicates = (basis.size + 1) * (basis.size + 2) // 2, len(own["replicates"])
    products = Products(
        checked_numbers(own["centre"], basis.size),
        checked_numbers(own["sums"], n_sums),
        checked_numbers(own["replicates"], n_replicates, n_sums),
    )
    sizes, tables = basis.sizes(axes), []
    for table in state["tables"]:
        codes, cells = tuple(table["codes"]), table["cells"].astype(np.int32)
        counts = checked_numbers(table["counts"], len(header.level_totals), cells.shape[1])
        if (counts < 0).any() or not counts.any():
            raise ValueError("a table's counts are not valid")
        if not all(0 <= row.min() <= row.max() < sizes[code] for code, row in zip(codes, cells, strict=True)):
            raise ValueError("a cell lies outside its bins")
        tables.append(MarginTable(codes, cells, counts, _matrix(table["replicates"], (n_replicates, counts.size))))
    if not tables or products.sums[0] <= 0 or state["n_rows"] < 1:
        raise ValueError("it holds no rows")
    return MarginSums(int(state["n_rows"]), tuple(tables), products)


def _matrix_state(matrix: Any) -> Any:
    if not sparse.issparse(matrix):
        return matrix
    entries = matrix.tocoo()
    return [entries.data, entries.row, entries.col]


def _matrix(state: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(state, np.ndarray):
        return checked_numbers(state, *shape, dtype=np.result_type(state, np.float32))
    values, rows, columns = state
    return sparse.csc_array((_matrix(values, rows.shape), (rows, columns)), shape)
