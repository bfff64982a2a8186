"""Fused Numba code: accelerators that the tests hold equal to the PyMC declaration."""
