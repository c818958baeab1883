"""From cases to the rows of an index: a byte for each feature, and a rank for each row."""
