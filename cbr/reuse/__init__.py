"""Reuse: adapt the precedents to a running case, hold the vote, and give the reasons."""
