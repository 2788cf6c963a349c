"""The kernels as built for the baseline variant."""
