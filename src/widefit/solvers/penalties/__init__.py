"""Penalties other than ridge, for a design matrix that fits in memory.

Each solver takes P of shape (row_count, k) and y of shape (row_count,), scaled so that the loss is |P b - y|^2 / 2.
"""
