"""The groups' own effects, as a table and a plot."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._plotting import panels, plain
from statsmodels_agg.design.groups import Grouping
from statsmodels_agg.errors import listing
from statsmodels_agg.kinds.multilevel.dataset import GroupEffects

if TYPE_CHECKING:
    from statsmodels_agg.results.multilevel.fit import MultilevelResults

#: A caterpillar plot labels up to so many groups, and draws an even sample of at most so many.
_LABELLED, _DRAWN = 40, 2000


class RandomEffectsByGroup(Mapping[Any, Any]):
    """The groups' effects, as conditional modes on the scale of x'beta.

    With one factor it maps each group's label to a Series of its effects, as in statsmodels' `MixedLM`. A factor's name
    gives that mapping for the factor, and with several factors those names are the keys.
    """

    def __init__(self, effects: tuple[GroupEffects, ...], names: list[str], groupings: Mapping[str, Grouping]) -> None:
        self._effects, self._names = {own.name: own for own in effects}, np.array(names, dtype=object)
        self._groupings = groupings
        self._only = effects[0] if len(effects) == 1 else None

    def __getitem__(self, key: Any) -> Any:
        if (own := self._only) is not None and (key != own.name or key in self._groupings[own.name].labels):
            return pd.Series(own.modes[self._groupings[own.name].position(key)], self._names[own.columns], name=key)
        if key not in self._effects:
            raise KeyError(f"{key!r} is no factor. Choose one of {listing(self._effects)} first, and then its group.")
        return RandomEffectsByGroup((self._effects[key],), list(self._names), self._groupings)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._effects if self._only is None else self._groupings[self._only.name].labels)

    def __len__(self) -> int:
        return len(self._effects if self._only is None else self._only.modes)

    def to_frame(self) -> pd.DataFrame:
        """Return a row per effect and group: `factor`, `group`, `effect`, `estimate` and `std_err`.

        The error is the conditional standard deviation, which takes the model's parameters as known.
        """
        frames = [
            pd.DataFrame(
                {
                    "factor": name,
                    "group": self._groupings[name].labels.to_flat_index(),
                    "effect": effect,
                    "estimate": modes,
                    "std_err": errors,
                }
            )
            for name, own in self._effects.items()
            for effect, modes, errors in zip(self._names[own.columns], own.modes.T, own.errors.T, strict=True)
        ]
        return pd.concat(frames, ignore_index=True)

    def __repr__(self) -> str:
        return repr(self.to_frame())


@strict_keywords
def plot_random_effects(
    self: "MultilevelResults", factor: str | None = None, *, alpha: float = 0.05, ax: Any = None
) -> Any:
    """Draw a caterpillar plot, and return the figure: each effect's groups in order, with 1 - alpha intervals.

    There is a panel for each effect of `factor`, or by default of every factor. Of very many groups, an even sample
    is drawn.
    """
    chosen = self.record.effects if factor is None else (self.factor(factor),)
    pairs = [(own, j) for own in chosen for j in range(own.columns.size)]
    self.critical_value(alpha)
    for (own, j), panel in zip(pairs, panels(len(pairs), ax, remedy="Name one factor."), strict=False):
        ranks = np.unique(np.linspace(0, len(own.modes) - 1, _DRAWN).round().astype(int))
        order = np.argsort(own.modes[:, j], kind="stable")[ranks]
        modes, reach = own.modes[order, j], -special.ndtri(alpha / 2) * own.errors[order, j]
        panel.hlines(ranks + 1, modes - reach, modes + reach, color="C0", linewidth=1 if ranks.size < 200 else 0.3)
        panel.plot(modes, ranks + 1, "o", color="k", markersize=4 if ranks.size <= _LABELLED else 1.5)
        panel.axvline(0.0, color="0.45", linewidth=0.8, zorder=0)
        if labelled := ranks.size <= _LABELLED:
            names = (
                ":".join(map(str, label)) if isinstance(label, tuple) else label
                for label in self.groupings[own.name].labels[order]
            )
            panel.set_yticks(ranks + 1, list(map(plain, names)))
        panel.set_ylabel(plain(own.name) + ", by rank" * (not labelled))
        panel.set_xlabel(f"{plain(self.random_columns[own.columns[j]])}, with {100 * (1 - alpha):g}% interval")
        if labelled and ax is None:
            panel.figure.set_figheight(max(panel.figure.get_figheight(), (1 + 0.17 * ranks.size) * -(-len(pairs) // 3)))
    return panel.figure
