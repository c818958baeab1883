"""Histories too large for one machine. Each partition runs the same code as one machine does."""
