"""The sources of live events: files, URLs, databases, Kafka, and replayed logs."""
