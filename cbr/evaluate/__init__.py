"""Measure the product: its speed against the serial baseline, and its accuracy on a log."""
