"""What the screens show, as plain data."""
