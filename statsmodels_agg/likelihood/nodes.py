"""A mixture under any law, from the law's kernel for rows: each node of each unit is evaluated as a row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from statsmodels_agg._threads import ordered_sum
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families.laws import Law
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Term

if TYPE_CHECKING:
    from statsmodels_agg.likelihood.mixture import Mixture

#: Nodes times coefficients in one piece.
_PIECE_CELLS = 1 << 18


@dataclass(frozen=True, eq=False)
class NodeByNode(Term):
    """The same function as its `mixture`, for laws that the mixture's own, faster kernels do not know."""

    mixture: "Mixture"

    def _pieces(self, law: Law) -> list["Mixture"]:
        return list(self.mixture.blocks(max(16, _PIECE_CELLS // (law.size * len(self.mixture.shares)))))

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        """The Hessian is the posterior mean of the nodes' own, plus the posterior variance of their scores."""

        def evaluate_piece(piece: "Mixture") -> Evaluation:
            rows, log_p, posterior = _expand(piece, law, coefficients)
            value = float(piece.unit_weights @ np.where(piece.unit_weights != 0, log_p, 0.0))
            if not order or not np.isfinite(value):
                return Evaluation.zeros(law.size, order, value)
            weights = (posterior * piece.unit_weights).ravel()
            mean = rows.reweighted(weights).evaluate(law, coefficients, order)
            if order < 2:
                return Evaluation(value, mean.score, mean.hessian)
            scores = rows.scores(law, coefficients).T.reshape(law.size, *posterior.shape)
            scores -= np.einsum("jqn,qn->jn", scores, posterior)[:, None]
            gaps = scores.reshape(law.size, -1)
            return Evaluation(value, mean.score, mean.hessian + (gaps * weights) @ gaps.T)

        return ordered_sum(evaluate_piece, self._pieces(law))

    def log_probabilities(self, law: Law, coefficients: FloatArray) -> FloatArray:
        return np.concatenate([_expand(piece, law, coefficients)[1] for piece in self._pieces(law)])

    def scores(self, law: Law, coefficients: FloatArray) -> FloatArray:
        expanded = (_expand(piece, law, coefficients) for piece in self._pieces(law))
        pieces = [
            np.einsum("jqn,qn->jn", rows.scores(law, coefficients).T.reshape(law.size, *posterior.shape), posterior)
            for rows, _, posterior in expanded
        ]
        return np.hstack(pieces).T


def _expand(mixture: "Mixture", law: Law, coefficients: FloatArray) -> tuple[Rows, FloatArray, FloatArray]:
    """Return the nodes as rows, each unit's log-probability, and each node's share of that probability."""
    rows, n_nodes = mixture.node_rows(), len(mixture.shares)
    logs = np.where(mixture.shares != 0, rows.log_probabilities(law, coefficients).reshape(n_nodes, -1), -np.inf)
    top = logs.max(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        joint = mixture.shares * np.exp(logs - top)
        total = joint.sum(axis=0)
        return rows, np.where(total > 0, top + np.log(total), -np.inf), np.where(total > 0, joint / total, 0.0)
