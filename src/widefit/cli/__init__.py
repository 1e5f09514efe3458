"""The command line: argument parsing and output. It calls only the public API, and imports it lazily."""
