"""The default measure, `learned`, whose features and weights are learned from the base."""
