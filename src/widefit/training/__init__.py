"""The batch fit. `pipeline.py` is its entry point."""
