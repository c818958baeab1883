"""The measures of similarity, and the features that they compare."""
