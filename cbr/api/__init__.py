"""The Python API: thin adapters over `cbr.service`. `import cbr` gives their names."""
