"""Work out what a source's columns, times and values mean."""
