"""Time the whole cycle on each backend, and compare it with the serial baseline."""
