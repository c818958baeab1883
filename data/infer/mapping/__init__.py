"""How a table's columns give events: its header, its shape, and what a base knows of it."""
