"""Where logs come from, and which reader each needs."""
