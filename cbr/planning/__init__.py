"""Answers about a whole desk: how it has done, and what it should expect."""
