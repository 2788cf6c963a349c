"""Testing proportional odds, and relaxing it."""

from statsmodels_agg.results.proportional_odds.stepwise import autofit
from statsmodels_agg.results.proportional_odds.testing import (
    ProportionalOddsTest,
    ProportionalOddsTests,
    test_proportional_odds,
)

__all__ = ["ProportionalOddsTest", "ProportionalOddsTests", "autofit", "test_proportional_odds"]
