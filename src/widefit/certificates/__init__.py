"""Finite-sample bounds on a model's error."""
