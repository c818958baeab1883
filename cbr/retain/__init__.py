"""The case base in SQLite: load cases into it, read them back, and maintain it."""
