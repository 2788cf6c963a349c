"""What the summary of a fit says about the bins, and what was assumed inside them."""

from collections.abc import Iterator

from statsmodels_agg.errors import listing
from statsmodels_agg.kinds.histogram.table import Table

#: The share of a variable's own variance inside bins that is worth a note.
_UNRESOLVED = 0.2
#: The same for the share of its variance that is lost by pulling in its far values.
_PULLED_IN = 0.5

_DENSITIES = {
    "smooth": "The density inside a bin is smooth, and estimated from the bins' own moments, pooled over the outcome. "
    "Standard errors allow for the error of estimating it.",
    "uniform": "The density inside a bin is assumed to be uniform.",
}


def notes(table: Table, within: str) -> Iterator[str]:
    binned = [table.grid[j] for j in table.grid.binned]
    sizes = ", ".join(f"{dimension.name} ({max(axis.size for axis in dimension.axes)})" for dimension in binned)
    yield f"Binned: {sizes}. {_DENSITIES[within]}"
    if opened := [dimension.name for dimension in binned if any(axis.is_open for axis in dimension.axes)]:
        yield f"The open bins of {listing(opened)} end at the most extreme value in the data."
    if within == "smooth":
        yield from _smooth_notes(table)
    if len(table.kept):
        yield f"{table.kept.observations.sum():,.10g} observations in thin bins are exact."


def _smooth_notes(table: Table) -> Iterator[str]:
    """Name the variables whose slopes rest on detail that the density does not have."""
    grid, density = table.grid, table.smooth_density
    if (shares := density.unresolved()).max() > _UNRESOLVED:
        yield (
            f"Given the other binned variables, about {shares.max():.0%} of the variance of "
            f"{grid[grid.binned[shares.argmax()]].name} lies inside its bins. Unless the model is exactly right, "
            "the rows may give another slope; more bins would show it."
        )
    variances = table.scatter.products.diagonal() / table.scatter.weight
    for j, retained in zip(grid.binned, density.covariance.diagonal(), strict=True):
        if retained < (1 - _PULLED_IN) * variances[j]:
            (axis,) = grid[j].axes
            yield (
                f"{axis.name} runs from {axis.low:.6g} to {axis.high:.6g}, and most of its variance comes from a few "
                "far values, which the density pulls in. Unless they follow the model, as codes for missing values "
                "do not, the rows give another slope."
            )
