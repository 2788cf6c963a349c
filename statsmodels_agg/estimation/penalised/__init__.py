"""Lasso, ridge and elastic-net fits of any objective."""
