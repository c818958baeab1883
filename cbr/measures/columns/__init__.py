"""Decide which of a log's columns a model may use, and why the others are left out."""
