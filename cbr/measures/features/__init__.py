"""What is known about a case at each of its events, and which of it a fit may use."""
