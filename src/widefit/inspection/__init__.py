"""Explanations of a fitted network."""
