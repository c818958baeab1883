"""Measure accuracy on a log's own past, and compare it with simpler methods."""
