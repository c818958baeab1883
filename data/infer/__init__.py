"""What columns, times and values mean."""
