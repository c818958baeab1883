"""The time of the whole cycle on each backend, beside the serial baseline."""
