"""In-memory tables: column types, schemas, targets and row hashes."""
