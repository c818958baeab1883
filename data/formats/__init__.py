"""A reader for each format: bytes in, blocks of raw rows out."""
