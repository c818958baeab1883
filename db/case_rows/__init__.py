"""The table `cases`: store its rows in bulk, and search them."""
