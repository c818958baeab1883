"""What `import cbr` gives: the front doors, their keywords and their results."""
