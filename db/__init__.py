"""The SQLite case base."""
