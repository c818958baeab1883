"""Decide how a table's columns map to events, from its header, its rows and earlier loads."""
