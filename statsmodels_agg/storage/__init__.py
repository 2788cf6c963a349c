"""Saved summaries and fits."""
