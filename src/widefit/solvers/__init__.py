"""Solvers for the output weights of a fixed hidden layer."""
