"""Find the sources of a load, and choose the reader for each."""
