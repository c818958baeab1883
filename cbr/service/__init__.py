"""One function for each thing that a user does. The command line, Python and HTTP call these."""
