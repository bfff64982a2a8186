"""Estimators in the conventions of scikit-learn, and their file format."""
