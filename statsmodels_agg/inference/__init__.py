"""Covariances, resampling and tests: functions of an estimate and of how its rows were sampled."""
