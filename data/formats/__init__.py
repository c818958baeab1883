"""A reader for each format, which splits a source into chunks and parses each into a table."""
