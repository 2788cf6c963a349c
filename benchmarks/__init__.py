"""Timings and simulations. Each module runs as ``python -m benchmarks.NAME``."""
