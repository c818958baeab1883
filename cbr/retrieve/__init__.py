"""Retrieve: the index of finished cases, its cache, and the exact search in it."""
