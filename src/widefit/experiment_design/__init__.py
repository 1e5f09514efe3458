"""Planning of data collection."""
