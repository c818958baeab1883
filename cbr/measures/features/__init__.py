"""What is known about a case at each of its events."""
