"""Read sources on all cores, and map their rows to batches of events."""
