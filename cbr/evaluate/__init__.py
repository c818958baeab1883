"""Measure cbr's accuracy on a log, and its speed against the serial baseline."""
