"""Party identification in the 1996 American National Election Study: fit, print and test an ordered logit."""

from statsmodels.datasets import anes96

import statsmodels_agg.formula as smaf

results = smaf.ologit("PID ~ age + educ + income + selfLR", anes96.load_pandas().data).fit()
print(results.summary(), results.test_proportional_odds(), sep="\n\n")
