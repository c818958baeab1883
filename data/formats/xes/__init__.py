"""XES and MXML."""
