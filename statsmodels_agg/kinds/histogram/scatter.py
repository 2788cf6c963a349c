"""The rows' own means and covariances, which show a collinearity that binning would hide."""

from dataclasses import dataclass

import numpy as np

from statsmodels_agg._typing import FloatArray


@dataclass(frozen=True, eq=False)
class Scatter:
    """The total weight, and the dimensions' means and sums of products about them. A factor's entries are zero."""

    weight: float
    means: FloatArray
    products: FloatArray

    @classmethod
    def of(cls, values: list[FloatArray | None], weights: FloatArray) -> "Scatter":
        numeric = [j for j, own in enumerate(values) if own is not None]
        means, products = np.zeros(len(values)), np.zeros((len(values), len(values)))
        table, weight = np.array([values[j] for j in numeric]).reshape(-1, weights.size), float(weights.sum())
        means[numeric] = table @ weights / weight
        table -= means[numeric, None]
        table *= np.sqrt(weights)
        products[np.ix_(numeric, numeric)] = table @ table.T
        return cls(weight, means, products)

    def __add__(self, other: "Scatter") -> "Scatter":
        gap, share = other.means - self.means, other.weight / (self.weight + other.weight)
        products = self.products + other.products + self.weight * share * np.outer(gap, gap)
        return Scatter(self.weight + other.weight, self.means + share * gap, products)

    def margin(self, dimensions: list[int]) -> "Scatter":
        return Scatter(self.weight, self.means[dimensions], self.products[np.ix_(dimensions, dimensions)])

    def about_zero(self) -> FloatArray:
        return self.products + self.weight * np.outer(self.means, self.means)
