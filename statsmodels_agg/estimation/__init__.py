"""Functions of an objective: optimisers and covariances. No pandas here."""
