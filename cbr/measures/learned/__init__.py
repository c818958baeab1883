"""The measure `learned`: its fit, and how that is learned."""
