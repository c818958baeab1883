"""Where live events come from."""
