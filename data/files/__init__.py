"""Write files that keep case data private, and that a kill does not leave behind."""
