"""Optimization of the kernel's hyperparameters."""
