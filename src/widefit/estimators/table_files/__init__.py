"""Estimators applied to table files: training, evaluation data, prediction and streaming."""
