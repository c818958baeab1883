"""Alembic revisions, one for each format of the case base."""
