"""Distillation of a network into one with fewer units."""
