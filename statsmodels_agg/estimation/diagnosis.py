"""Turn a direction in which the likelihood is flat into an error that names the parameters."""

import re
from collections import Counter

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import CollinearityError, SeparationError, listing
from statsmodels_agg.families import Family, Parameter

_NEGLIGIBLE_SHARE = 1e-3


def _involved(family: Family, directions: FloatArray) -> list[Parameter]:
    """Return the parameters that take part in any column of `directions`, which are on a common scale."""
    sizes = np.abs(directions)
    involved = (sizes > _NEGLIGIBLE_SHARE * sizes.max(axis=0)).any(axis=1)
    return [parameter for parameter, flag in zip(family.parameters, involved, strict=True) if flag]


def collinearity(family: Family, directions: FloatArray) -> CollinearityError:
    involved = _involved(family, directions)
    if any(parameter.role == "sigma" for parameter in involved):
        return CollinearityError(
            "sigma is not identified: the brackets are all open, and the covariates tell at which limit each row was "
            "split. It takes a closed bracket, or limits that differ between rows with the same covariates."
        )
    columns = dict.fromkeys(
        family.columns[column] if role == "slope" and column is not None else name
        for name, role, column, _ in involved
        if role in ("slope", "scale")
    )
    constant = any(parameter.role in ("cut", "intercept") for parameter in involved)
    if len(columns) == 1:
        return CollinearityError(
            f"The column {listing(columns)} does not vary among the rows that would determine its effect, so it is "
            "collinear with the constant. Remove it."
        )
    # The columns of one term differ only in their levels, which stand in square brackets.
    terms = Counter(re.sub(r"\[.*?\](?=:|$)", "", name.removeprefix("scale[")) for name in columns)
    if len(terms) > 1 and max(terms.values()) > 1:
        absorbed = [term for term in terms if term in columns] or [min(terms, key=terms.__getitem__)]
        absorbing = [term for term in terms if term not in absorbed]
        return CollinearityError(
            f"{listing(absorbed, 20)} is collinear with the columns of {listing(absorbing)}, which absorb it, as "
            "dummies absorb whatever does not vary within their groups. Remove one or the other."
        )
    return CollinearityError(
        f"The columns {listing(columns, 20)} are collinear{' with the constant' if constant else ''}, so their effects "
        "cannot be told apart. Remove one of them or, if they are powers or interactions of a variable that lies "
        "far from zero, center() it."
    )


def separation(family: Family, directions: FloatArray, supremum: float) -> SeparationError:
    involved = _involved(family, directions)
    names = tuple(parameter.name for parameter in involved if parameter.role in ("slope", "scale"))
    names = names or tuple(parameter.name for parameter in involved)
    if any(parameter.role == "scale" for parameter in involved):
        return SeparationError(
            f"The data determine no finite estimate of {listing(names, 20)}: the likelihood is flat along them, or "
            "keeps rising (separation). A scale effect needs a covariate or a cut that the location does not absorb.",
            names,
            supremum,
        )
    if any(parameter.role == "sigma" for parameter in involved):
        return vanishing_sigma(supremum)
    if family.known_cuts:
        return SeparationError(
            f"Separation: the data determine no finite estimate of {listing(names, 20)}. All the rows of some group "
            "are in brackets that are open at the same end, or that are very wide beside the errors. Remove the term, "
            "or merge that group with another.",
            names,
            supremum,
        )
    return SeparationError(
        f"Separation: the likelihood keeps rising as {listing(names, 20)} grow{'s' * (len(names) == 1)} without bound, "
        "so no finite estimate exists. Some outcome levels are perfectly predicted, or absent from a group. Remove "
        "or merge the terms or levels concerned, or use fit(bias_reduction=True) on rows, or fit_regularized.",
        names,
        supremum,
    )


def vanishing_sigma(supremum: float) -> SeparationError:
    return SeparationError(
        "Separation: the covariates predict every row's bracket without error, so the likelihood keeps rising as sigma "
        "falls to zero. Remove any covariate that is made from the outcome, or use fewer covariates.",
        ("sigma",),
        supremum,
    )


def diverging_sigma(supremum: float) -> SeparationError:
    return SeparationError(
        "The data determine no finite sigma: the likelihood keeps rising as it grows, as when all brackets are open "
        "and a higher limit has no more rows below it. Check that the limits are the right way round.",
        ("sigma",),
        supremum,
    )
