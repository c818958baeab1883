"""The rules of an SLA, and the clocks and calendars that measure its time."""
