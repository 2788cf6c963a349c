"""The composite objective over margins, and the variance of its score."""
