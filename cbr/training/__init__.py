"""Train models on a sample of cases."""
