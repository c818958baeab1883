"""Process models: those that are mined from a log, and those that are read as references."""
