"""Incremental learning.

The arithmetic for a row does not depend on the other rows of its batch, and retraining and drift detection happen at
fixed row counts. Results therefore do not depend on how a stream is split into batches.
"""
