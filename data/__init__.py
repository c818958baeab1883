"""Event logs: the one `EventLog` type, its readers and writers, and the retail generator."""
