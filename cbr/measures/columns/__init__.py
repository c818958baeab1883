"""Which of a log's columns a fit may use, and why the others are left out."""
