"""Retain: the case base as a store. Load it, compact it, revise it and look after it."""
