"""The likelihood of rows that share random effects, which are integrated out."""
