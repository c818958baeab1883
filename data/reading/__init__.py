"""From raw rows to batches of events."""
