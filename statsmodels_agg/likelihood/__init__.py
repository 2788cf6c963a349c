"""Families, and the terms that each kind of data adds to an objective. No pandas here."""
