"""Adjacent-category and continuation-ratio models, structured cuts and bias reduction."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests import shared


@pytest.mark.parametrize("case", shared.calls("families"))
def test_reference_cases(case):
    results, extras = shared.check_call(case), case["extras"]
    if "cuts" in extras:
        assert results.params.size == extras["n_params"]
        assert_allclose(results.cuts["estimate"], pd.Series(extras["cuts"])[results.cuts.index], atol=1e-6)
        assert_allclose(results.cuts["std_err"], pd.Series(extras["cuts_bse"])[results.cuts.index], rtol=1e-6)
