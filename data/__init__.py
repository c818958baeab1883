"""Event logs: the `EventLog` type, its readers and writers, and generators of sample logs."""
