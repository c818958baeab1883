"""Find the precedents that mislead or add nothing, and test barring them."""
