"""Learn a fit from a sample of cases."""
