"""Errors, parameter validation, parallelism and other helpers without domain logic."""
