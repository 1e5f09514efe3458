"""Conformal prediction intervals and sets."""
