"""Data splits, baselines and learning curves."""
