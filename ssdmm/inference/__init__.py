"""Samplers, optimisers, relabelling and the choice of the number of components."""
