"""The monitor: live events in, explained alerts out."""
