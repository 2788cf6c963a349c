"""Multilevel fits against R's ordinal and lme4."""

import pytest

from tests.shared import calls, check_call, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize("case", calls("multilevel"))
def test_reference(case):
    results, extras = check_call(case), case["extras"]
    assert results.nobs == extras["nobs"] and results.facts.groups == extras["groups"]
    assert results.test_random_effects()[0] == pytest.approx(extras["lr"], abs=2e-3)
    assert list(results.params.index[results.params == 0]) == extras.get("zero", [])
    assert list(results.params.index[results.bse.isna()]) == extras.get("zero", [])
    table = results.random_effects.to_frame()
    labels = [":".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in table["group"]]
    found = table.assign(group=labels).set_index(["factor", "group", "effect"])["estimate"]
    for factor, groups in extras["modes"].items():
        for group, effects in groups.items():
            for effect, mode in effects.items():
                assert found[factor, group, effect] == pytest.approx(mode, abs=3e-4)
