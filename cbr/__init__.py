"""Which running cases will be late, by how much, and which past cases say so."""
