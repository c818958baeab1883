"""Accuracy on a log's own past, beside simpler methods."""
