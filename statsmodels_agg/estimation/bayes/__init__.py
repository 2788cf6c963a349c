"""The posterior of any objective. Only `sampler` needs PyMC."""
