"""Compiled CPU loops, Triton kernels, and the array-API forms that define what they compute."""
