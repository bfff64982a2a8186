"""Comparing models: by their evidence, and by rows left out."""
