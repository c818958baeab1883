"""Generators of sample logs."""
