"""Feature construction from an encoded table."""
