"""From a rule for each bracketed variable to the nodes of a row, and to the term that averages over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Design
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.limits import check_memory

#: With more variables than this, a row's nodes vary one variable at a time.
_MAX_CROSSED = 5


@dataclass(frozen=True, eq=False)
class Rule:
    """A variable's law inside each row's bracket. Both arrays have a row per node and a column per row of data."""

    points: FloatArray
    shares: FloatArray

    @cached_property
    def mean(self) -> FloatArray:
        return np.einsum("qi,qi->i", self.points, self.shares)


def joint_nodes(rules: Sequence[Rule]) -> tuple[list[FloatArray], FloatArray]:
    """Return each variable's points, and the shares, of a rule for the variables as if independent."""
    sizes, count = [len(rule.shares) for rule in rules], len(rules)
    if count == 1:
        return [rules[0].points], rules[0].shares
    n_nodes = np.prod(sizes) if count <= _MAX_CROSSED else sum(sizes)
    check_memory(
        16.0 * n_nodes * (count + 1) * rules[0].shares.shape[1],
        f"Averaging over {count} brackets",
        "Merge equal rows into one with a frequency weight.",
    )
    if count <= _MAX_CROSSED:
        picks = np.indices(sizes).reshape(count, -1)
        shares = reduce(np.multiply, (rule.shares[pick] for rule, pick in zip(rules, picks, strict=True)))
        return [rule.points[pick] for rule, pick in zip(rules, picks, strict=True)], shares
    # Each variable moves in one node out of `count`, and so by sqrt(count) times as much to keep its variance.
    moving, points = np.repeat(np.arange(count), sizes), []
    for d, rule in enumerate(rules):
        points.append(np.tile(rule.mean, (moving.size, 1)))
        points[d][moving == d] += np.sqrt(count) * (rule.points - rule.mean)
    return points, np.concatenate([rule.shares for rule in rules]) / count


@dataclass(frozen=True, eq=False)
class BracketDesign:
    """A design in which some columns are an exact part times a product of bracketed variables.

    Attributes
    ----------
    rows : Rows
        With 1 in place of every bracketed variable.
    columns, dimensions : int array
        The columns that hold such a product, and its position in `products`.
    products : tuple
        The codes of the variables in each distinct product.
    """

    rows: Rows
    columns: IntArray
    dimensions: IntArray
    products: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, design: Design, rows: Rows) -> "BracketDesign":
        found: dict[tuple[str, ...], list[int]] = {}
        for j, recipe in enumerate(design.recipes):
            if product := tuple(sorted(code for code, _ in recipe if design.factors[code].kind == "bracket")):
                found.setdefault(product, []).append(j)
        dimensions = np.repeat(np.arange(len(found)), [len(columns) for columns in found.values()])
        return cls(rows, np.concatenate(list(found.values())), dimensions, tuple(found))

    @property
    def loadings(self) -> FloatArray:
        return self.rows.x[:, self.columns]

    def at(self, values: Mapping[str, FloatArray]) -> Rows:
        """Return the rows with these values of the bracketed variables."""
        x, products = self.rows.x.copy(order="F"), [_multiply(values, product) for product in self.products]
        for column, dimension in zip(self.columns, self.dimensions, strict=True):
            x[:, column] *= products[dimension]
        return replace(self.rows, x=x)

    def mixture(self, rules: Mapping[str, Rule]) -> Mixture:
        """Return the term that averages over these rules; its base rows are at their means.

        Its first dimensions are the rules' variables, in order, whether or not a column holds them alone.
        """
        means = {code: rule.mean for code, rule in rules.items()}
        points, shares = joint_nodes(list(rules.values()))
        nodes = dict(zip(rules, points, strict=True))
        products = list(dict.fromkeys([*((code,) for code in rules), *self.products]))
        values = np.empty((len(products), *shares.shape))
        for out, product in zip(values, products, strict=True):
            np.subtract(_multiply(nodes, product), _multiply(means, product), out=out)
        dimensions = np.array([products.index(product) for product in self.products])[self.dimensions]
        order = np.argsort(dimensions, kind="stable")
        columns = self.columns[order]
        return Mixture(self.at(means), self.rows.x[:, columns], columns, dimensions[order], values, shares)


def _multiply(values: Mapping[str, FloatArray], product: tuple[str, ...]) -> FloatArray:
    return reduce(np.multiply, (values[code] for code in product))
