"""Distributions, families, priors and maps onto the simplex."""
