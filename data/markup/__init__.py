"""Write HTML and SVG in which users' text is always escaped."""
